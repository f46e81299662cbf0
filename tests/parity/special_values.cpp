// Tests NaN, infinities and extreme values against hand-computed results.
#include <cmath>

#include "support/support.hpp"

namespace test {
namespace {

Tensor filled(const Shape& shape, DType dtype = DType::f32,
              const std::map<std::int64_t, float>& exceptions = {}) {
  Floats all(Tensor::empty(DType::u8, shape).size(), 1);
  for (const auto& [place, value] : exceptions) all[place] = value;
  return floats(all, shape).to_host(dtype);
}

std::ptrdiff_t count_nan(const Floats& all) {
  return std::ranges::count_if(all, [](float value) { return std::isnan(value); });
}

TEST_CASE("NaN in a bf16 matmul fills its own row, with any activation, and no other row") {
  for (const Backend& backend : backends()) {
    for (const std::int64_t k : {80, 256}) {
      const NamedTensors inputs{{"x", filled({256, k}, DType::bf16, {{k, kNaN}})},
                                {"w", filled({k, 256}, DType::bf16)}};
      for (const std::string text : {"x @ w", "relu(x @ w)", "gelu_tanh(x @ w)"}) {
        INFO(backend.name(), " ", text, " with K of ", k);
        const Floats y =
            values(run(backend, text, inputs, {.exact_specials = backend.name() != "cpu"})[0]);
        CHECK(count_nan({y.begin() + 256, y.begin() + 512}) == 256);
        CHECK(std::ranges::count(y, static_cast<float>(k)) == 255 * 256);
      }
    }
  }
}

TEST_CASE("matmul fused with ReLU or GELU maps -inf to 0") {
  const NamedTensors inputs{{"x", filled({256, 256}, DType::bf16, {{0, -kInf}})},
                            {"w", filled({256, 256}, DType::bf16)}};
  for (const std::string op : {"relu", "gelu", "gelu_tanh"})
    CHECK(values(run(cpu(), op + "(x @ w)", inputs)[0])[0] == 0);
}

TEST_CASE("every step of a training graph propagates NaN and infinity exactly") {
  const Graph graph = Graph::parse(
      "x: f16[128,64]; w: f16[64,64]; b: f16[64]; y = relu(x @ w + b); g = grad(sum(y * y), w)");
  for (const Backend& backend : backends()) {
    for (const StepInfo& step : backend.plan(graph).steps())
      CHECK_MESSAGE(step.exact_specials, step.engine);
  }
}

TEST_CASE("max and min gradients flow to NaN inputs, and never to pooling's padding") {
  for (const Backend& backend : backends()) {
    INFO(backend.name());
    const auto gradient = [&](const std::string& result, const Tensor& x) {
      return values(run(backend, "grad(sum(" + result + "), x)", {{"x", x}})[0]);
    };
    for (const char* extreme : {"max(x)", "min(x)"}) {
      CHECK(gradient(extreme, floats({1, kNaN, 5})) == Floats{0, 1, 0});
      CHECK(gradient(extreme, floats({kNaN, 1, kNaN})) == Floats{0.5, 0, 0.5});
    }
    CHECK(gradient("max(x)", floats({kInf, 1, kInf})) == Floats{0.5, 0, 0.5});
    const auto image = [](const Floats& pixels) { return floats(pixels, {1, 1, 2, 2}); };
    CHECK(gradient("max_pool2d(x, 2)", image({kNaN, 7, kNaN, 9})) == Floats{0, 0, 1, 0});
    CHECK(gradient("max_pool2d(x, 2)", image({1, kInf, kInf, 9})) == Floats{0, 1, 0, 0});
    CHECK(gradient("max_pool2d(x, 2, padding=1)", image(Floats(4, -kInf))) == Floats(4, 1));
  }
}

TEST_CASE("norms are correct for inputs whose squares overflow") {
  const NamedTensors inputs{{"x", floats({1e20F, -1e20F, 3e20F, -3e20F})}, {"g", filled({4})}};
  const Floats expected{0.4472136F, -0.4472136F, 1.3416408F, -1.3416408F};
  for (const Backend& backend : backends()) {
    for (const std::string op : {"layer_norm", "rms_norm"}) {
      INFO(backend.name(), " ", op);
      const std::vector<Tensor> found =
          run(backend, "y = " + op + "(x, g); d = grad(sum(y), g); return y, d", inputs);
      for (const Tensor& tensor : found) {
        for (std::size_t i = 0; i < expected.size(); ++i)
          CHECK(values(tensor)[i] == doctest::Approx(expected[i]).epsilon(1e-5));
      }
    }
  }
}

TEST_CASE("NaN in the unused part of a KV cache affects neither attention nor its gradient") {
  const char* const text =
      "y = attention(q, k, k, length=n); dq, dk = grad(sum(y * y), q, k); return y, dq, dk";
  const Tensor keys = Tensor::random(DType::f32, {1, 1, 6, 8}, 1);
  Floats stale = values(keys);
  std::fill(stale.begin() + 32, stale.end(), kNaN);
  NamedTensors clean{{"q", Tensor::random(DType::f32, {1, 1, 3, 8}, 0)},
                     {"k", keys},
                     {"n", Tensor::from<std::int64_t>({4}, {1})}};
  NamedTensors dirty = clean;
  dirty["k"] = floats(stale, keys.shape());
  for (const Backend& backend : backends()) {
    const std::vector<Tensor> expected = run(backend, text, clean);
    const std::vector<Tensor> found = run(backend, text, dirty);
    for (std::size_t i = 0; i < found.size(); ++i)
      CHECK_MESSAGE(values(found[i]) == values(expected[i]), backend.name());
  }
}

TEST_CASE("on cpu, NaN in a masked key does not affect that query's row") {
  constexpr std::int64_t kLast = 39;
  const NamedTensors inputs{{"q", filled({1, 1, 40, 8})},
                            {"k", filled({1, 1, 40, 8}, DType::f32, {{kLast * 8, kNaN}})}};
  for (const Backend& backend : {cpu(), oracle()}) {
    for (const Tensor& found :
         run(backend, "y = attention(q, k, k, causal=true); dq = grad(sum(y), q); return y, dq",
             inputs)) {
      const Floats all = values(found);
      CHECK(count_nan({all.begin(), all.begin() + kLast * 8}) == 0);
      CHECK(count_nan(all) == 8);
    }
  }
}

TEST_CASE("a query whose scores are all -inf gives zeros, without a mask too") {
  constexpr std::int64_t kDepth = 16;
  constexpr std::int64_t kRow = 3 * 8 + 5;  // in the last head, which shares the second head of k
  for (const Backend& backend : backends()) {
    for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
      INFO(backend.name(), " ", to_string(dtype));
      PlanOptions options;
      if (backend.name() == "cuda" && dtype != DType::f32) options.engines = {"cuda/cudnn"};
      // The first head of k would give that query a score of +inf.
      const NamedTensors inputs{
          {"q", filled({1, 4, 8, kDepth}, dtype, {{kRow * kDepth + 2, -kInf}})},
          {"k", filled({1, 2, 8, kDepth}, dtype, {{2, -1}})},
          {"v", filled({1, 2, 8, kDepth}, dtype)}};
      for (const char* const text :
           {"attention(q, k, v)", "y, lse = attention_with_lse(q, k, v); return y, lse"}) {
        const std::vector<Tensor> found = run(backend, text, inputs, options);
        const Floats y = values(found[0]);
        CHECK(Floats(&y[kRow * kDepth], &y[(kRow + 1) * kDepth]) == Floats(kDepth, 0));
        CHECK(std::ranges::count_if(y, [](float value) { return value > 0.99F; }) == 31 * kDepth);
        if (found.size() > 1) CHECK(values(found[1])[kRow] == -kInf);
      }
    }
  }
}

TEST_CASE("a key with a score of -inf has a gradient of NaN if another key's score is +inf") {
  const NamedTensors inputs{{"q", floats({kInf}, {1, 1, 1, 1})},
                            {"k", floats({1, -1}, {1, 1, 2, 1})},
                            {"d", filled({1, 1, 1, 1})}};
  for (const Backend& backend : backends()) {
    for (const Tensor& found :
         run(backend, "dq, dk, dv = attention_grad(d, q, k, k); return dk, dv", inputs))
      CHECK_MESSAGE(count_nan(values(found)) == 2, backend.name());
  }
}

TEST_CASE("NaN in one head reaches no other head or sequence, forward or backward") {
  constexpr std::int64_t kHead = 32 * 8;
  const Shape shape{2, 2, 32, 8};
  const char* const text =
      "y = attention(q, k, v, causal=true); dq, dk, dv = grad(sum(y * y), q, k, v);"
      "return y, dq, dk, dv";
  for (const Backend& backend : backends()) {
    for (const DType dtype : {DType::f32, DType::bf16}) {
      for (const char* const name : {"q", "k", "v"}) {
        INFO(backend.name(), " ", to_string(dtype), " ", std::string(name));
        const Tensor ones = filled(shape, dtype);
        NamedTensors inputs{{"q", ones}, {"k", ones}, {"v", ones}};
        inputs[name] = filled(shape, dtype, {{kHead + 17, kNaN}});
        for (const Tensor& found : run(backend, text, inputs)) {
          const Floats all = values(found);
          const std::ptrdiff_t own = count_nan({all.begin() + kHead, all.begin() + 2 * kHead});
          CHECK(own > 0);
          CHECK(count_nan(all) == own);
        }
      }
    }
  }
}

TEST_CASE("subnormals are flushed only on request, and the caller's FP mode is preserved") {
  const Tensor x = floats(Floats(1 << 18, 1e-40F));  // large enough to use every thread
  const volatile float tiny = 1e-40F;
  for (const bool flushes : {true, false}) {
    const Floats y = values(run(cpu(), "x * 1e30", {{"x", x}}, {.flush_subnormals = flushes})[0]);
    CHECK(std::ranges::count(y, 0) == (flushes ? x.size() : 0));
    CHECK(std::bit_cast<std::uint32_t>(tiny * 2) != 0);
  }
}

}  // namespace
}  // namespace test
