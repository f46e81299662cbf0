// Tests the cpu code paths that only certain sizes reach.
#include <cmath>
#include <random>

#include "parity/harness.hpp"

namespace test {
namespace {

/// A random matmul with log-uniform sizes, and any mix of dtype, batch, transposition and epilogue.
std::string random_product(std::mt19937& random) {
  const auto one_in = [&](unsigned count) { return random() % count == 0; };
  const auto size = [&] {
    return std::lround(std::exp2(static_cast<double>(random() % 1150) / 100));
  };
  for (;;) {
    const std::int64_t batch = one_in(4) ? 2 + static_cast<int>(random() % 9) : 1;
    const std::int64_t m = size();
    const std::int64_t k = size();
    const std::int64_t n = size();
    if (batch * m * k * n > 1'000'000 || batch * m * n > 50'000) continue;
    const std::string type = one_in(2) ? "f32" : std::array{"f64", "f16", "bf16"}[random() % 3];
    std::ostringstream text;
    const auto declare = [&](const char* name, std::int64_t rows, std::int64_t cols) {
      text << name << (one_in(6) ? "const " : "") << type << '[' << batch << ',' << rows << ','
           << cols << ']';
      if (one_in(3)) text << " strides [" << rows * cols << ",1," << rows << ']';
    };
    declare("a: ", m, k);
    declare("; b: ", k, n);
    text << (one_in(5) ? "; y = relu(a @ b)" : "; y = a @ b");
    return text.str();
  }
}

void check_on_any_threads(const std::string& text, const std::vector<Backend>& teams) {
  const Graph graph = Graph::parse(text);
  const PlanOptions own{.exclude = {"onednn"}};
  const Plan plan = cpu().plan(graph, own);
  std::vector<Tensor> inputs = random_inputs_for(cpu(), plan);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec spec = plan.inputs()[i].spec;
    inputs[i] = inputs[i].view(spec.shape, spec.strides);
    if (spec.constant) inputs[i] = inputs[i].as_constant();
  }
  const std::vector<Tensor> outputs = plan.make_outputs(inputs);
  for (const StepCheck& step : check(plan, inputs, outputs, oracle()).steps)
    CHECK_MESSAGE(step.result.reason == "", text);
  for (const Backend& team : teams)
    CHECK_MESSAGE((run(team.plan(graph, own), inputs)[0].to_vector<double>() ==
                   outputs[0].to_vector<double>()),
                  text);
}

std::vector<Backend> teams() {
  return {Runtime({.threads = 1}).backend("cpu"), Runtime({.threads = 8}).backend("cpu")};
}

TEST_CASE("cpu/gemm is correct on random shapes, and bitwise equal for any thread count") {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const std::vector<Backend> others = teams();
  for (int i = 0; i < 150; ++i) check_on_any_threads(random_product(random), others);
}

TEST_CASE("cpu/row_chain and cpu/group_norm are correct on many blocks, for any thread count") {
  const std::vector<Backend> others = teams();
  for (const char* text :
       {"x: f32[301,700]; d = x - max(x, 1, true); y = d / sum(abs(d), 1, true)",
        "x: f32[3,21,67,71]; y = x * rsqrt(mean(x * x, 1, true) + 1)",
        "x: bf16[40,3001]; y = tanh(sum(x, 0, true)) * x",
        "x: f32[2,12,90,130]; g: f32[12]; y = silu(group_norm(x, 2, g, g))",
        "x: f32[2,12,90,130] strides [140400,1,1560,12]; y = relu(group_norm(x, 3))"}) {
    CHECK_MESSAGE(cpu().plan(Graph::parse(text)).steps().size() == 1, std::string(text));
    check_on_any_threads(text, others);
  }
}

TEST_CASE("a deterministic plan on cpu gives a row the same bits in any batch") {
  const std::string weights =
      "w: const $[700,45]; v: $[700,45]; t: $[3,700]; g: $[700]; k: $[1,1,190,32]; ";
  for (const std::string dtype : {"f32", "bf16"}) {
    for (const char* expression :
         {"gelu(x @ w)", "x @ v", "x @ transpose(t)", "x @ g", "layer_norm(x, g, g)",
          "rms_norm(x, g)", "softmax(x)", "group_norm(reshape(x, [-1,4,5,35]), 2)",
          "permute(attention(reshape(slice(x, 1, 0, 32), [1,1,-1,32]), k, k), [2,0,1,3])"}) {
      std::string text = "x: $[B,700]; " + weights + "y = " + expression;
      for (std::size_t at = 0; (at = text.find('$')) != std::string::npos;)
        text.replace(at, 1, dtype);
      std::vector<Tensor> inputs;
      Floats whole;
      for (const std::int64_t batch : {150, 37, 5, 2, 1}) {
        const Plan plan =
            cpu().plan(Graph::parse(text, {}, {}, {{"B", batch}}), {.deterministic = true});
        if (inputs.empty()) inputs = random_inputs_for(cpu(), plan);
        inputs[0] = inputs[0].view({batch, 700}, {700, 1});
        const Floats rows = values(run(plan, inputs)[0]);
        if (whole.empty()) whole = rows;
        CHECK_MESSAGE(std::equal(rows.begin(), rows.end(), whole.begin()), text, " at ", batch);
      }
    }
  }
}

TEST_CASE("cpu/pool is correct on rows of several vectors, for any thread count") {
  const std::vector<Backend> others = teams();
  for (const std::string image : {"x: f32[2,3,9,75]", "x: f32[2,37,9,8] strides [2664,1,296,37]"}) {
    for (const char* pooling :
         {"max_pool2d(x, kernel_size=2)", "max_pool2d(x, kernel_size=3, stride=2, padding=1)",
          "max_pool2d(x, kernel_size=3, stride=1, dilation=2)",
          "avg_pool2d(x, kernel_size=3, stride=1, padding=1)",
          "avg_pool2d(x, kernel_size=3, stride=2, ceil_mode=true)"})
      check_on_any_threads(image + "; p = " + pooling + "; y = permute(p, [0,2,3,1]) + 1", others);
  }
}

TEST_CASE("memory-bound matmuls and reductions are correct for any thread count" *
          doctest::test_suite("heavy")) {
  const std::vector<Backend> others = teams();
  for (const char* text :
       {"a: f32[1,4100]; b: f32[4100,1031]; y = a @ b",
        "a: f32[4100,1031]; b: f32[1031,5]; y = a @ b", "x: f32[2100,1003]; y = sum(x * x)",
        "x: f32[2100,1003]; y = sum(x, axes=[1])", "x: f32[500,4500]; y = sum(x, axes=[0])",
        "x: f32[2100,1003]; y = max(x, axes=[1])"})
    check_on_any_threads(text, others);
}

TEST_CASE("transposes and pooling are correct on large tensors" * doctest::test_suite("heavy")) {
  const std::vector<Backend> others = teams();
  for (const char* text :
       {"x: f32[1031,1100]; y = transpose(x)", "x: bf16[1500,1501]; y = transpose(x) * 2",
        "x: i32[1100,1031]; y = transpose(x)", "x: i64[700,801]; y = transpose(x)",
        "x: u8[2100,2051]; y = transpose(x)", "x: f32[3,400,401,3]; y = permute(x, [0,3,1,2])"})
    check_on_any_threads(text, others);

  const Tensor x = Tensor::random(DType::f32, {48, 64, 64, 64}, 0);
  const Tensor last = x.view({1, 64, 64, 64}, {}, 47 * x.strides()[0]);
  for (const char* text :
       {"max_pool2d(x, kernel_size=2)",
        "permute(avg_pool2d(permute(x, [0,3,1,2]), kernel_size=2), [0,2,3,1])"}) {
    const Tensor whole = run(cpu(), text, {{"x", x}})[0];
    const Tensor small = run(cpu(), text, {{"x", last}})[0];
    CHECK_MESSAGE((values(whole.view(small.shape(), whole.strides(), 47 * whole.strides()[0])) ==
                   values(small)),
                  std::string(text));
  }
}

TEST_CASE("tensors larger than L3 give the same results as their cache-sized slices" *
          doctest::test_suite("heavy")) {
  constexpr std::int64_t kRows = 9000;
  for (const std::int64_t cols : {1003, 1024}) {
    const Tensor x = Tensor::random(DType::f32, {kRows, cols}, 0);
    const Tensor h = x.to_host(DType::f16);
    const Tensor w = Tensor::random(DType::f32, {cols}, 1);
    const Tensor ids = Tensor::random(DType::i64, {kRows}, 2, kRows);
    for (const char* text :
         {"gelu_tanh(x * w + w)", "x - w", "y = exp(x); z = y * 2; return y, z",
          "y, ok = unscale(x, 3); return y", "cast(x, i64)", "x > 0", "cast(x, bf16)", "h + h",
          "relu(h)", "softmax(x)", "softmax(h)", "layer_norm(x, w, bias=w)",
          "pad(x, before=[0,3], after=[0,2])", "embedding(table, ids)"}) {
      const std::vector<Tensor> whole =
          run(cpu(), text, {{"x", x}, {"h", h}, {"w", w}, {"ids", ids}, {"table", x}});
      for (const std::int64_t row : {std::int64_t{0}, kRows / 2 - 100, kRows - 200}) {
        const auto part = [&](const Tensor& tensor) {
          Shape shape = tensor.shape();
          shape[0] = 200;
          return tensor.view(shape, {}, row * tensor.strides()[0]);
        };
        const std::vector<Tensor> small =
            run(cpu(), text,
                {{"x", part(x)}, {"h", part(h)}, {"w", w}, {"ids", part(ids)}, {"table", x}});
        for (std::size_t i = 0; i < whole.size(); ++i)
          CHECK_MESSAGE((values(part(whole[i])) == values(small[i])), std::string(text));
      }
    }
    CHECK((values(run(cpu(), "transpose(x)", {{"x", x}})[0]) ==
           values(x.view({cols, kRows}, {1, cols}))));
  }
}

}  // namespace
}  // namespace test
