// Tests which shapes the oneDNN engines accept, which is the same on every CPU.
#include "parity/harness.hpp"

namespace test {
namespace {

/// Shapes for which oneDNN 3.13 gives wrong numbers or crashes, each on some processors.
constexpr const char* kFaultyShapes[] = {
    "x: bf16[1,32,32,32]; d: bf16[1,32,32,32]; g = conv2d_weight_grad(x, d, 3, padding=2, "
    "dilation=2, groups=32)",
    "x: bf16[32,64,16,1]; d: bf16[32,64,8,1]; g = conv2d_weight_grad(x, d, 3, stride=2, padding=1)",
    "x: f32[8,8,64,64]; d: f32[8,16,32,32]; g = conv2d_weight_grad(x, d, 1, stride=2)",
    "x: bf16[2,64,1,32]; w: bf16[64,64,2,2]; y = conv2d(x, w, padding=2, dilation=4)",
    "d: bf16[2,64,1,32]; w: bf16[64,64,2,2]; g = conv2d_input_grad(d, w, [1,32], padding=2, "
    "dilation=4)",
    "x: bf16[1,32,4,5]; d: bf16[1,32,2,3]; g = conv2d_weight_grad(x, d, 3)",
    "x: bf16[5,37]; y = relu(x)",
    "x: bf16[256,80]; w: bf16[80,256]; y = x @ w"};

TEST_CASE("oneDNN declines the shapes with known bugs, and cpu's own engines run them") {
  for (const std::string text : kFaultyShapes) {
    INFO(text);
    const bool is_image = text.find("conv2d") != std::string::npos;
    const std::string engine = is_image
                                   ? "onednn/convolution"
                                   : (text.ends_with("@ w") ? "onednn/matmul" : "onednn/eltwise");
    CHECK_FAILS(cpu().plan(Graph::parse(text), {.engines = {engine}}), "outside its tested domain");
    for (const bool races : {false, true}) {
      const auto is_own = [&](const StepInfo& offer) {
        CHECK(offer.engine != engine);
        return true;
      };
      const Outcome outcome = run_case(cpu(), {text}, Layout::dense,
                                       {.accept = is_own, .tune = races, .race_seconds = 0});
      CHECK(outcome.failure == "");
      for (const std::string& used : outcome.engines) CHECK(!used.starts_with("reference/"));
    }
  }
}

TEST_CASE("the oneDNN engines match the reference on every case they accept") {
  Tally tally;
  for_each_case([&](const Case& row) {
    if (row.graph.find('@') == std::string::npos && row.graph.find("elu") == std::string::npos &&
        row.graph.find("conv2d") == std::string::npos)
      return;
    for (const Layout layout : layouts_for(row)) {
      const Outcome outcome = run_case(cpu(), row, layout, {.engines = {"onednn"}});
      if (outcome.failure.find("serves no step") != std::string::npos) continue;
      CHECK(outcome.failure == "");
      tally.add(outcome.engines);
    }
  });
  if (!runs_every_case()) return;
  for (const char* engine : {"onednn/matmul", "onednn/eltwise", "onednn/convolution"})
    CHECK_MESSAGE(tally.steps(engine) >= 10, std::string(engine));
}

TEST_CASE("a oneDNN convolution fuses its bias and its residual, but no activation") {
  const Graph graph = Graph::parse(
      "x: f32[2,16,12,12] strides [2304,1,192,16]; r: f32[2,16,12,12] strides [2304,1,192,16]\n"
      "w: const f32[16,16,3,3]; b: const f32[16,1,1]; y = relu(conv2d(x, w, padding=1) + b + r)");
  CHECK(cpu().plan(graph, {.engines = {"onednn/convolution"}}).steps()[0].ops ==
        Names{"conv2d", "add", "add"});
}

TEST_CASE(
    "a deterministic weight gradient is bitwise equal for any thread count, with oneDNN too") {
  const char* const text = "conv2d_weight_grad(x, dy, kernel_size=3, padding=1)";
  const NamedTensors inputs{{"x", Tensor::random(DType::f32, {8, 32, 20, 20}, 0)},
                            {"dy", Tensor::random(DType::f32, {8, 32, 20, 20}, 1)}};
  for (const Names& engines : {Names{}, Names{"onednn"}}) {
    const auto result = [&](int threads) {
      return values(run(Runtime({.threads = threads}).backend("cpu"), text, inputs,
                        {.deterministic = true, .engines = engines})[0]);
    };
    CHECK((result(1) == result(2)));
    CHECK((result(1) == result(5)));
  }
}

}  // namespace
}  // namespace test
