#include <cmath>
#include <ranges>

#include "cuda/support.hpp"
#include "support/journal.hpp"

namespace test {
namespace {

Names engines_for(const std::string& text, const PlanOptions& options = {}) {
  return engines_of(cuda().plan(Graph::parse(text), options));
}

/// Runs the matmul cases that have normal random inputs, skipping those that `options` cannot plan.
void run_products(const PlanOptions& options, const std::string& type, Tally& tally,
                  std::size_t layouts = std::size(kLayouts)) {
  const auto is_chosen = [&](const Case& row) {
    return row.data == Data::normal && row.graph.find('@') != std::string::npos &&
           row.graph.find(type) != std::string::npos;
  };
  for_each_case([&](const Case& row) {
    if (!is_chosen(row)) return;
    for (const Layout layout : layouts_for(row) | std::views::take(layouts)) {
      const Outcome outcome = run_case(cuda(), row, layout, options);
      if (outcome.failure.find("serves no step") != std::string::npos) continue;
      CHECK(outcome.failure == "");
      tally.add(outcome.engines);
    }
  });
}

double distance(const Tensor& a, const Tensor& b) {
  const std::vector<double> x = a.to_vector<double>();
  const std::vector<double> y = b.to_vector<double>();
  long double differences = 0;
  long double sizes = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (x[i] == y[i] || (std::isnan(x[i]) && std::isnan(y[i]))) {
      sizes += std::isfinite(y[i]) ? static_cast<long double>(y[i]) * y[i] : 0;
      continue;
    }
    differences += std::pow(static_cast<long double>(x[i]) - y[i], 2);
    sizes += static_cast<long double>(y[i]) * y[i];
  }
  return differences == 0 ? 0 : static_cast<double>(std::sqrt(differences / sizes));
}

TEST_CASE("cuda agrees with cpu from end to end") {
  for_each_case([](const Case& row) {
    if (row.data == Data::normal) error_of([&] { (void)cuda().plan(Graph::parse(row.graph)); });
  });
  for_each_case([](const Case& row) {
    if (row.data == Data::special || row.ill_conditioned) return;
    const auto has = [&](const char* word) { return row.graph.find(word) != std::string::npos; };
    // The tolerance is that of the least precise dtype in the graph.
    double limit = has("f64") ? 2e-13 : 0;
    if (has("f32") || !has("f64")) limit = 2e-5;
    if (has("f16")) limit = has("bf16") ? 16e-3 : 2e-3;
    const Outcome ours = run_case(cuda(), row, Layout::dense);
    const Outcome theirs = run_case(cpu(), row, Layout::dense);
    CHECK(ours.failure + theirs.failure == "");
    for (std::size_t i = 0; i < std::min(ours.outputs.size(), theirs.outputs.size()); ++i) {
      const DType dtype = ours.outputs[i].dtype();
      const bool real =
          dtype == DType::f64 || dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16;
      // Rounding in a matmul can flip a comparison.
      if (dtype == DType::boolean && has("@")) continue;
      CHECK_MESSAGE(distance(ours.outputs[i], theirs.outputs[i]) <= (real ? limit : 0), row.graph);
    }
  });
}

// On a GPU this runs first, so that its first minute tells of every engine.
TEST_CASE("each CUDA engine runs a simple graph correctly") {
  const std::vector<std::pair<std::string, std::string>> examples{
      {"cuda/assemble", "x: f32[3,5]; y = concat(x, x, axis=1)"},
      {"cuda/attention", "q: f32[1,2,9,8]; y = attention(q, q, q)"},
      {"cuda/cublaslt", "x: f32[8,8]; y = x @ x"},
      {"cuda/cudnn", "x: f32[1,8,4,4]; w: f32[8,8,3,3]; y = conv2d(x, w)"},
      {"cuda/cudnn", "x: f16[32,32]; w: f16[32,32]; y = relu(x @ w)"},
      {"cuda/cudnn", "q: f16[1,2,16,16]; y = attention(q, q, q)"},
      {"cuda/cudnn", "x: f32[9,64]; g: f32[64]; b: f32[64]; y = layer_norm(x, g, b)"},
      {"cuda/cudnn", "x: bf16[9,64]; g: bf16[64]; y = rms_norm(x, g)"},
      {"cuda/index", "x: f32[3,5]; i: i64[4]; y = index_select(x, i, axis=0)"},
      {"cuda/pointwise", "x: f32[3,5]; y = -x"},
      {"cuda/pool", "x: f32[1,2,4,4]; y = max_pool2d(x, 2)"},
      {"cuda/quantized", "x: f32[2,64]; w: q4_0[9,64]; y = x @ transpose(w)"},
      {"cuda/rows", "x: f32[3,5]; y = softmax(x)"},
      {"cuda/scan", "x: f32[3,5]; y = cumsum(x, 1)"},
      {"cuda/sort", "x: f32[3,5]; y = argsort(x)"},
      {"cuda/thin_matmul", "x: f32[2,8]; w: f16[8,8]; y = x @ w"},
      {"cuda/tiled_matmul", "x: i32[8,8]; y = x @ x"},
      {"cuda/unscale", "x: f32[3,5]; y, finite = unscale(x, 2)"}};
  Names titles;
  for (const auto& [engine, text] : examples) titles.push_back(engine + ": " + text);
  run_items(titles, [&](std::size_t i) {
    const auto& [engine, text] = examples[i];
    CHECK(run_case(cuda(), {text}, Layout::dense, {.engines = {engine}}).failure == "");
  });
}

TEST_CASE("generated kernels are correct with each value of their knobs") {
  const std::string x = "x: bf16[67,4001]; g: bf16[4001]; y = ";
  for (const auto& [engine, expression] : {std::pair("cuda/pointwise:slots=1", "x * x"),
                                           {"cuda/pointwise:slots=4", "x * x"},
                                           {"cuda/rows:held=8", "layer_norm(x, g)"},
                                           {"cuda/rows:held=32", "layer_norm(x, g)"}})
    CHECK(run_case(cuda(), {x + expression}, Layout::dense, {.engines = {engine}}).failure == "");
}

TEST_CASE("kernels that are specialized for a regular layout are correct") {
  const std::string rows = "x: bf16[67,1000]; g: bf16[1000]; c: f32[67,1]; ";
  const std::string padded = "x: f16[3,8205] strides [8208,1]; t: i64[3]; ";
  const Names graphs{
      rows + "y = gelu_tanh(x * g) + c",
      rows + "y = sum(x * g, axis=0)",
      rows + "y = softmax(x * c)",
      rows + "a, b = grad(sum(layer_norm(x, g, bias=g) * c), x, g)",
      padded + "y = cross_entropy(x, t); z = grad(y, x); return y, z",
      "x: f32[3,768]; g: f32[768]; y = cast(layer_norm(x, g), f16)",
      "x: f32[66,2101] strides [2104,1]; y = max(x, axis=1, keepdims=true) * sum(exp(x), 1, true)",
      "x: f16[5,3,70,64]; y = permute(x, [2,1,0,3])",
      "x: f16[67,1001] strides [1008,1]; y = cast(x, f32)",
      "x: f32[259,258]; y = transpose(x)",
      "x: bf16[259,257]; y = transpose(x) * 2",
      std::string("x: f16[2,24,39,39] strides [36504,1,936,24]; ") +
          "y = sum(max_pool2d(x, 3, 1, 1) * avg_pool2d(x, 3, 1, 1), 1)",
      "x: f32[9,520]; i: i64[130]; v: f32[130,520]; y = index_add(x, i, v)"};
  run_items(graphs, [&](std::size_t i) {
    CHECK(run_case(cuda(), {graphs[i]}, Layout::dense).failure == "");
  });
}

TEST_CASE("a product is correct where cuBLASLt asks for padded rows") {
  const Case row{"a: bf16[1031,1025]; b: bf16[1025,1027]; y = a @ b"};
  const Outcome outcome = run_case(cuda(), row, Layout::dense);
  CHECK(outcome.failure == "");
  CHECK(std::ranges::count(outcome.engines, "cuda/pointwise") > 0);
}

TEST_CASE("cuBLASLt matches the reference on every matmul it accepts") {
  Tally tally;
  run_products({.engines = {"cuda/cublaslt"}}, "", tally);
  if (runs_every_case()) CHECK(tally.steps("cuda/cublaslt") >= 1500);
}

TEST_CASE("the tiled matmul matches the reference in every layout") {
  Tally tally;
  run_products({.engines = {"cuda/tiled_matmul"}}, "f64", tally);
  if (runs_every_case()) CHECK(tally.steps("cuda/tiled_matmul") >= 300);
}

TEST_CASE("matmul uses TF32 only if allowed, and then stays within the TF32 tolerance") {
  const Graph graph = Graph::parse("a: f32[128,128]; b: f32[128,128]; y = a @ b");
  CHECK(!cuda().plan(graph).steps()[0].tf32);
  CHECK(cuda().plan(graph, {.allow_tf32 = true}).steps()[0].tf32);
  CHECK_FAILS(cuda().plan(graph, {.engines = {"cuda/cudnn"}}), "serves no step");
  Tally tally;
  run_products({.allow_tf32 = true}, "f32", tally);
  if (runs_every_case()) CHECK(tally.steps("cuda/cublaslt") >= 300);
}

TEST_CASE("cuBLASLt takes batches, views and epilogues without a copy") {
  for (const char* text : {
           "a: bf16[4,64,32]; b: bf16[48,32]; c: bf16[48]; y = gelu_tanh(a @ transpose(b) + c)",
           "a: f32[32,64]; b: f32[32,48]; c: f32[48]; y = relu(c + transpose(a) @ b)",
           "a: f16[64,32]; b: f16[5,32,48] strides [2000,48,1]; y = a @ b",
           "a: f64[2,1,64,256]; b: f64[3,256,48]; y = a @ b",
           "a: f32[64,32]; b: f32[32,48]; c: f32[64,1]; y = a @ b + c; return y strides [1,64]",
       }) {
    CHECK_MESSAGE(engines_for(text) == Names{"cuda/cublaslt"}, std::string(text));
  }
  const std::string layer = "a: f32[64,32]; b: f32[32,48]; c: f32[48]; y = gelu_tanh(a @ b + c)";
  CHECK(engines_for(layer) == Names{"cuda/cublaslt", "cuda/pointwise"});
  CHECK(engines_for(layer, {.allow_tf32 = true}) == Names{"cuda/cublaslt"});
  CHECK(engines_for("a: f16[64,32]; b: f16[32,48]; y = gelu(a @ b)") ==
        Names{"cuda/cublaslt", "cuda/pointwise"});
}

TEST_CASE("a layout that cuBLASLt declines uses tiled_matmul if small, and is copied if large") {
  CHECK(engines_for("a: f32[8,8] strides [16,2]; b: f32[8,8]; y = a @ b") ==
        Names{"cuda/tiled_matmul"});
  CHECK(engines_for("a: f32[2048,2048] strides [4096,2]; b: f32[2048,2048]; y = a @ b") ==
        Names{"cuda/pointwise", "cuda/cublaslt"});
}

TEST_CASE("cuDNN matches the reference on every matmul it accepts") {
  Tally tally;
  run_products({.allow_tf32 = true, .engines = {"cuda/cudnn"}}, "", tally, 1);
  if (runs_every_case()) CHECK(tally.steps("cuda/cudnn") >= 25);
}

TEST_CASE("heuristics choose cuDNN only where its fusion saves much memory traffic") {
  const std::string scores = "; y = exp(q @ transpose(q) * 0.125)";
  CHECK(engines_for("q: bf16[64,2048,64]" + scores) == Names{"cuda/cudnn"});
  CHECK(engines_for("q: bf16[4,128,64]" + scores) == Names{"cuda/cublaslt", "cuda/pointwise"});
}

TEST_CASE("cuDNN fuses a sum, which is not deterministic") {
  const Graph graph =
      Graph::parse("a: f16[64,32]; b: f16[32,48]; y = sum(cast(relu(a @ b), f32), axes=[1])");
  const std::vector<StepInfo> steps = cuda().plan(graph, {.engines = {"cuda/cudnn"}}).steps();
  REQUIRE(steps.size() == 1);
  CHECK(steps[0].knobs.starts_with("engine="));
  CHECK(!steps[0].deterministic);
  CHECK(engines_of(cuda().plan(graph, {.deterministic = true, .engines = {"cuda/cudnn"}})) ==
        Names{"cuda/cudnn", "cuda/pointwise"});
}

TEST_CASE("cuDNN offers supported convolutions and attention, and declines the rest") {
  const auto on_cudnn = [](const std::string& text) {
    bool offered = false;
    const auto note = [&](const StepInfo& step) {
      const bool wanted = step.engine == "cuda/cudnn" && step.ops[0] != "matmul";
      offered = offered || wanted;
      return !wanted;  // reject it, since building it takes a second
    };
    (void)cuda().plan(Graph::parse(text), {.accept = note});
    return offered;
  };
  const std::string image = "x: f32[2,8,6,6]; w: f32[8,8,3,3]; y = ";
  for (const char* call : {"conv2d(x, w)", "conv2d_input_grad(x, w, 8)",
                           "conv2d_weight_grad(x, copy(x), 3, padding=1)"})
    CHECK_MESSAGE(on_cudnn(image + call), std::string(call));
  CHECK(!on_cudnn("x: f64[2,8,6,6]; w: f64[8,8,3,3]; y = conv2d(x, w)"));

  const std::string heads =
      "q: f16[2,4,7,16]; k: f16[2,2,11,16]; m: bool[7,11]; n: i64[2]; y = attention(q, k, k";
  for (const char* options : {")", ", causal=true)", ", mask=m)", ", causal=true, length=n)"})
    CHECK_MESSAGE(on_cudnn(heads + options), std::string(options));
  for (const char* options : {", scale=0)", ", mask=m, causal=true)", ", mask=cast(m, f32))"})
    CHECK_MESSAGE(!on_cudnn(heads + options), std::string(options));
  for (const char* type : {"f32[2,4,7,16]", "f16[2,4,7,12]", "f16[65536,1,2,8]"})
    CHECK_MESSAGE(!on_cudnn("q: " + std::string(type) + "; y = attention(q, q, q)"),
                  std::string(type));
}

TEST_CASE("cuBLASLt fuses GELU with a saved input, and the GELU and bias gradients") {
  const std::string layer = "x: f16[2,16,32]; w: f16[32,48]; b: f16[48]; u: f16[2,16,48]; ";
  const std::string backward = "y = gelu_tanh_grad(x @ w, u); t = sum(y, axes=";
  CHECK(engines_for(layer + "h = x @ w + b; y = gelu_tanh(h); return h, y") ==
        Names{"cuda/cublaslt"});
  CHECK(engines_for(layer + backward + "[0,1]); return y, t") == Names{"cuda/cublaslt"});
  CHECK(engines_for(layer + backward + "[1]); return y, t") ==
        Names{"cuda/cublaslt", "cuda/pointwise"});
}

TEST_CASE("cuDNN runs the attention gradient, except in deterministic mode") {
  const std::string text = "q: bf16[2,2,48,16]; a, b, c = attention_grad(q, q, q, q, causal=true)";
  CHECK(engines_for(text) == Names{"cuda/cudnn"});
  CHECK(std::ranges::count(engines_for(text, {.deterministic = true}), "cuda/cudnn") == 0);
}

TEST_CASE("a convolution uses TF32 only where it is allowed") {
  const NamedTensors inputs{{"x", floats(Floats(2048, 1 + 0x1p-12F), {1, 32, 8, 8})},
                            {"w", floats(Floats(1024, 0x1p-5F), {32, 32, 1, 1})}};
  CHECK(values(run(cuda(), "conv2d(x, w)", inputs)[0]) == Floats(2048, 1 + 0x1p-12F));
  const Case row{"x: f32[2,32,8,8]; w: const f32[32,32,3,3]; y = conv2d(x, w)"};
  const Outcome rough = run_case(cuda(), row, Layout::dense, {.allow_tf32 = true});
  REQUIRE(rough.failure == "");
  CHECK(rough.errors[0] > 1e-5);
}

TEST_CASE("a new sequence length compiles no new kernel") {
  const Logged logged({.cache_folder = "", .log_level = LogLevel::info});
  // No other test uses this chain of ops, so its kernels are not loaded yet.
  const auto function = logged.runtime.backend("cuda").compile([](const Value& x, const Value& b) {
    const Value y = erf(tanh(x * b)) / static_cast<double>(x.shape()[0]);
    return softmax(y, -1) - mean(exp(erf(y)), {0}, true);
  });
  std::size_t compiled = 0;
  for (std::int64_t length = 1; length <= 512; ++length) {
    function.warm({{DType::bf16, {length, 77}}, {DType::bf16, {77}}});
    if (length == 1) compiled = logged.count("compiled kbay_");
  }
  CHECK(compiled > 0);
  CHECK(logged.count("compiled kbay_") == compiled);
}

TEST_CASE("kernels handle offsets beyond 2^31") {
  constexpr std::int64_t kApart = (std::int64_t{1} << 30) + 16;
  const Tensor far = cuda().empty(DType::u8, {2 * kApart + 20}).view({3, 20}, {kApart, 1});
  const Tensor near = Tensor::random(DType::u8, {3, 20}, 0);
  run(cuda(), "overwrite(far, near)", {{"far", far}, {"near", near}});
  CHECK(values(far.view({20}, {}, 2 * kApart)) == values(near.view({20}, {}, 40)));
  for (const char* text :
       {"x + x", "sum(x, axes=[0])", "max(x, axes=[1])", "x @ transpose(x)", "transpose(x) @ x"})
    CHECK(values(run(cuda(), text, {{"x", far}})[0]) == values(run(cpu(), text, {{"x", near}})[0]));
}

}  // namespace
}  // namespace test
