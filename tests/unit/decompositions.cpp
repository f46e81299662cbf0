// check() derives these ops' error bounds from their decompositions, so those need their own test.
#include <atomic>
#include <cmath>

#include "conform/pointwise_calls.hpp"
#include "parity/harness.hpp"

namespace test {
namespace {

TEST_CASE("decomposed into primitives, each neural network op matches the reference") {
  std::atomic<int> tried = 0;
  for_each_case([&](const Case& row) {
    const auto has = [&](const char* word) { return row.graph.find(word) != std::string::npos; };
    const bool is_layer =
        std::ranges::any_of(std::array{"softmax", "norm", "entropy", "index_copy", "conv2d",
                                       "pool2d", "attention", "cumsum", "sort", "topk"},
                            has);
    if (!is_layer || row.data == Data::special || has("f16")) return;
    const Outcome outcome = run_case(sim(), row, Layout::dense);
    CHECK(outcome.failure == "");
    for (const double error : outcome.errors)
      CHECK_MESSAGE(error <= (has("f32") ? 1e-5 : 1e-13), row.graph);
    ++tried;
  });
  if (runs_every_case()) CHECK(tried >= 90);
}

TEST_CASE("the decomposition of each pointwise op agrees with the op, at special values too") {
  const Floats sizes{0,    1e-30F, 1e-6F, 0.3F, 0.49999997F, 0.5F, 0.999F, 1,    1.001F, 1.5F,
                     2.5F, 7,      30,    89,   8388609,     1e9F, 1e30F,  kInf, kNaN};
  Floats points;
  for (const float size : sizes) points.insert(points.end(), {size, -size});
  const Tensor a = floats(points);
  const NamedTensors inputs{
      {"a", a}, {"b", a.view({a.size(), 1})}, {"c", a.view({a.size(), 1, 1})}};
  for (const detail::PointwiseRow& row : detail::kPointwiseRows) {
    // Skip the floating-point functions, whose tolerance has an absolute term. Another test covers
    // them over the whole range of f32.
    if (!row.has_decomposition || row.rule == detail::DTypeRule::floats) continue;
    const std::string call = conform::call_of(row);
    const Floats exact = values(run(oracle(), call, inputs)[0]);
    const Floats found = values(run(sim(), call, inputs)[0]);
    for (std::size_t i = 0; i < exact.size(); ++i) {
      INFO(call, " at ", points[i % points.size()], " is ", found[i], ", and should be ", exact[i]);
      CHECK((std::isnan(exact[i]) ? std::isnan(found[i])
                                  : found[i] == exact[i] || std::abs(found[i] - exact[i]) <=
                                                                2e-6 * std::abs(exact[i]) + 1e-38));
    }
  }
}

TEST_CASE("planning names the primitive op that a device lacks") {
  const PlanOptions without_sin{
      .accept = [](const StepInfo& step) { return step.ops[0] != "sin"; }};
  CHECK_FAILS(sim().plan(Graph::parse("x: f32[3]; y = sin(x)"), without_sin),
              "can run sin(f32[3])");
}

TEST_CASE("attention over very many equal keys keeps its accuracy") {
  const Tensor keys = floats(Floats(8, 0.1F)).view({1, 1, 300'000, 8}, {0, 0, 0, 1});
  for (const std::int64_t queries : {1, 8}) {
    const Tensor q = floats(Floats(8 * queries, 0), {1, 1, queries, 8});
    for (const float value : values(run(cpu(), "attention(q, k, k)", {{"q", q}, {"k", keys}})[0]))
      CHECK(std::abs(value - 0.1) < 5e-7);
  }
}

TEST_CASE("the gradient of a strided convolution does no work on zeros") {
  const Graph patches = Graph::parse(
      "dy: f32[8,768,14,14]; w: f32[768,3,16,16]; dx = conv2d_input_grad(dy, w, 224, stride=16)");
  CHECK(sim().plan(patches).workspace_bytes() < 32 << 20);
}

TEST_CASE("attention decomposed into query blocks agrees with the fused kernel") {
  const NamedTensors inputs{{"q", Tensor::random(DType::f32, {2, 4, 1400, 8}, 0)},
                            {"k", Tensor::random(DType::f32, {2, 2, 1700, 8}, 1)},
                            {"m", Tensor::random(DType::boolean, {1400, 1700}, 2)},
                            {"n", Tensor::from(Integers{1700, 1000}, {2})}};
  const std::string text = "attention(q, k, k, mask=m, causal=true, length=n)";
  const Floats tiled = values(run(cpu(), text, inputs)[0]);
  const Floats blocks = values(run(cpu(), text, inputs, {.exclude = {"cpu/attention"}})[0]);
  float furthest = 0;
  for (std::size_t i = 0; i < tiled.size(); ++i)
    furthest = std::isnan(blocks[i] + tiled[i])
                   ? kInf
                   : std::max(furthest, std::abs(blocks[i] - tiled[i]));
  CHECK(furthest < 1e-5);
}

}  // namespace
}  // namespace test
