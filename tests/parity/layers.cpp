// Tests of neural network ops on every backend, beyond the table of parity cases.
#include <cmath>

#include "parity/harness.hpp"

namespace test {
namespace {

Tensor ids(const Integers& list) { return Tensor::from(list, {std::ssize(list)}); }

double end_to_end_error(const Backend& backend, const std::string& text) {
  const Outcome outcome = run_case(backend, {text}, Layout::dense);
  REQUIRE(outcome.failure == "");
  return outcome.errors[0];
}

TEST_CASE("convolution and pooling match hand-computed results") {
  const Tensor x = floats({1, 2, 3, 4, 5, 6, 7, 8, 9}, {1, 1, 3, 3});
  const Tensor w = floats({1, 0, 0, -2}, {1, 1, 2, 2});
  for (const Backend& backend : backends()) {
    const auto result = [&](const char* text) {
      return values(run(backend, text, {{"x", x}, {"w", w}})[0]);
    };
    CHECK(result("conv2d(x, w)") == Floats{-9, -10, -12, -13});
    CHECK(result("conv2d_input_grad(w, copy(w), 3)") == Floats{1, 0, 0, 0, -4, 0, 0, 0, 4});
    CHECK(result("conv2d_weight_grad(x, w, 2)") == Floats{-9, -10, -12, -13});
    CHECK(result("max_pool2d(-x, 2, padding=1)") == Floats{-1, -2, -4, -5});
    CHECK(result("avg_pool2d(x, 2, padding=1)") == Floats{0.25, 1.25, 2.75, 7});
  }
}

TEST_CASE("softmax, the norms and cross-entropy stay accurate on inputs with a large mean") {
  for (const Backend& backend : backends()) {
    for (const float centre : {1e4F, -3e5F}) {
      Floats shifted = values(Tensor::random(DType::f32, {6, 771}, 1));
      for (float& value : shifted) value += centre;
      const std::vector<Tensor> inputs{backend.upload(floats(shifted, {6, 771})),
                                       backend.upload(Tensor::random(DType::f32, {771}, 2)),
                                       backend.upload(ids({0, 770, 5, -100, 9, 300}))};
      for (const std::string op : {"softmax(x)", "log_softmax(x)", "layer_norm(x, g)",
                                   "rms_norm(x, g)", "cross_entropy(x, i)"}) {
        const Plan plan =
            backend.plan(Graph::parse("x: f32[6,771]; g: f32[771]; i: i64[6]; y = " + op));
        CHECK_MESSAGE(
            check(plan, inputs, plan.make_outputs(inputs), oracle()).output_errors[0] < 1e-6,
            backend.name(), " ", op, " ", centre);
      }
    }
  }
}

TEST_CASE("attention and convolution on random inputs are within the dtype's tolerance") {
  for (const Backend& backend : backends()) {
    for (const auto& [type, limit] : {std::pair<std::string, double>("f32", 1e-5), {"f16", 1e-3}}) {
      CHECK(end_to_end_error(backend, "q: " + type + "[1,2,33,64]; k: " + type +
                                          "[1,1,140,64]; y = attention(q, k, k, causal=true)") <=
            limit);
      CHECK(end_to_end_error(backend, "x: " + type + "[1,64,6,7]; w: const " + type +
                                          "[32,64,3,3]; y = conv2d(x, w, padding=1)") <= limit);
    }
  }
}

TEST_CASE("attention gives zeros for a fully masked query") {
  for (const Backend& backend : backends()) {
    for (const DType dtype : {DType::f32, DType::f16}) {
      Floats bias(24, 0);
      std::fill_n(bias.begin() + 8, 8, -kInf);
      const NamedTensors inputs{{"q", Tensor::random(dtype, {1, 1, 3, 8}, 0)},
                                {"k", floats(Floats(64, 2), {1, 1, 8, 8}).to_host(dtype)},
                                {"m", floats(bias, {3, 8}).to_host(dtype)},
                                {"n", ids({1})}};
      const auto rows = [&](const std::string& options) {
        const Floats y = values(run(backend, "attention(q, k, k, " + options + ")", inputs)[0]);
        Floats totals(3);
        for (std::size_t i = 0; i < y.size(); ++i)
          totals[i / 8] += y[i] == 0 ? 0 : std::round(y[i]) + 1;
        return totals;
      };
      CHECK(rows("mask=m") == Floats{24, 0, 24});
      CHECK(rows("mask=m == 0") == Floats{24, 0, 24});
      CHECK(rows("causal=true, length=n") == Floats{0, 0, 24});
    }
  }
}

TEST_CASE("an index out of range is an error, after which the backend still works") {
  for (const Backend& backend : backends()) {
    for (const std::string text :
         {"x: f32[5,8]; y = embedding(x, i)", "x: f32[5,8]; v: f32[2,8]; y = index_copy(x, i, v)",
          "x: f32[5,8]; v: f32[1,8]; y = index_copy(x, slice(i, start=1), v)",
          "x: f32[2,5]; y = cross_entropy(x, i)",
          "x: f32[2,1,4,8]; y = attention(x, x, x, length=i)",
          "x: f16[2,1,4,8]; y = attention(x, x, x, length=i)"}) {
      const Plan plan = backend.plan(Graph::parse("i: i64[2]; " + text));
      CHECK(plan.inputs()[0].index_limit == 5);
      std::vector<Tensor> inputs = random_inputs_for(backend, plan);
      for (const std::int64_t bad :
           {Integers::value_type{5}, -1L, 1L << 32, INT64_MIN, INT64_MAX}) {
        inputs[0] = backend.upload(ids({1, bad}));
        const std::string error = error_of([&] { run(plan, inputs); });
        CHECK_MESSAGE((error.find("an index out of range") != std::string::npos &&
                       error.find("at line 1 takes 0 to 4") != std::string::npos),
                      backend.name(), " ", text, " ", bad);
      }
      inputs[0] = backend.upload(ids({0, 4}));
      CHECK(error_of([&] { run(plan, inputs); }) == "");
    }
  }
}

TEST_CASE("decoding with an in-place KV cache matches causal attention, with one plan") {
  constexpr std::int64_t kTokens = 9;
  for (const Backend& backend : backends()) {
    const Plan step =
        backend.plan(Graph::parse("x: f32[1,2,1,8]; at: i64[1]; cache: f32[1,2,300,8]\n"
                                  "grown = overwrite(cache, index_copy(cache, at, x, axis=2))\n"
                                  "y = attention(x, grown, grown, causal=true, length=at + 1)"));
    const Tensor all = Tensor::random(DType::f32, {1, 2, kTokens, 8}, 3);
    const Floats whole = values(run(oracle(), "attention(x, x, x, causal=true)", {{"x", all}})[0]);
    const Tensor cache = backend.upload(floats(Floats(4800, 7), {1, 2, 300, 8}));
    for (std::int64_t at = 0; at < kTokens; ++at) {
      const Tensor x = all.view({1, 2, 1, 8}, all.strides(), at * 8).to_host();
      const Floats y = values(run(step, {backend.upload(x), backend.upload(ids({at})), cache})[0]);
      for (std::int64_t i = 0; i < 16; ++i)
        CHECK(std::abs(y[i] - whole[(i / 8 * kTokens + at) * 8 + i % 8]) < 1e-5);
    }
    CHECK(std::ranges::count(values(cache), 7) == 4800 - kTokens * 16);

    const Plan write =
        backend.plan(Graph::parse("x: f32[2,8]; at: i64[2]; cache: f32[100000,8]; y = "
                                  "overwrite(cache, index_copy(cache, at, x))"));
    if (backend.name() == "sim:0") continue;  // sim has only primitive ops
    CHECK(write.steps().size() == 1);
    CHECK(write.workspace_bytes() < 100000);
  }
}

TEST_CASE("a chain of convolutions has no layout copies in the middle") {
  for (const Backend& backend : backends()) {
    if (backend.name() == "sim:0") continue;
    const Plan plan = backend.plan(
        Graph::parse("x: f16[2,16,12,12]; w: const f16[16,16,3,3]; v: const f16[16,32,3,3]\n"
                     "a = max_pool2d(gelu_tanh(conv2d(x, w, padding=1)), 2)\n"
                     "b = concat(conv2d(a, w, padding=1), a, axis=1)\n"
                     "y = conv2d(conv2d(b, v, padding=1), w)"));
    const std::vector<StepInfo> steps = plan.steps();
    for (std::size_t i = 1; i + 1 < steps.size(); ++i)
      CHECK_MESSAGE(steps[i].ops != Names{"copy"}, backend.name(), " ", i);
  }
}

Graph residual_block() {
  return Graph::parse(
      "x: f32[2,16,12,12] strides [2304,1,192,16]; r: f32[2,16,12,12] strides [2304,1,192,16]\n"
      "w: const f32[16,16,3,3]; b: const f32[16,1,1]\n"
      "y = relu(conv2d(x, w, padding=1) + b + r); return y strides [2304,1,192,16]");
}

TEST_CASE("a convolution fuses its bias, its residual and its activation") {
  const Graph graph = residual_block();
  for (const Backend& backend : backends()) {
    if (backend.name() == "sim:0" || backend.name() == "reference") continue;
    CHECK(backend.plan(graph, {.allow_tf32 = true}).steps()[0].ops ==
          Names{"conv2d", "add", "add", "relu"});
  }
}

TEST_CASE("attention never materializes the full score matrix") {
  constexpr std::int64_t kScoreBytes = std::int64_t{4} * 4 * 8192 * 8192;
  for (const Backend& backend : backends()) {
    if (backend.name() == "reference") continue;
    const Plan plan = backend.plan(Graph::parse("q: f32[1,4,8192,16]; y = attention(q, q, q)"));
    CHECK(plan.workspace_bytes() < (backend.name() == "cpu" ? 1 << 20 : kScoreBytes / 4));
  }
}

}  // namespace
}  // namespace test
