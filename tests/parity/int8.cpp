#include "parity/harness.hpp"

namespace test {
namespace {

/// The empty name chooses the processor's best.
constexpr const char* kUnits[] = {"", "none", "amx-model", "vnni-model"};

TEST_CASE(
    "cpu/int8_gemm matches the reference on each unit, and takes the scales and the activation") {
  const char* const cases[] = {
      "a: i8[133,301]; b: const i8[301,70]; y = cast(a, i32) @ cast(b, i32)",
      "a: u8[9,50]; b: i8[50,119]; s: f32[]; r: bf16[9,119]; y = cast(gelu(dequantize(a, s, 3) @ "
      "dequantize(b, s, 5)), bf16) + r",
      "a: u8[9,50]; b: i8[50,119]; s: f32[]; y = cast(silu(dequantize(a, s, 3) @ dequantize(b, s, "
      "5)), f16)",
      "a: u8[1,64]; b: u8[64,33]; y = cast(a, i32) @ cast(b, i32)",
      "a: u8[3,7,40]; z: u8[3,7,1]; b: i8[40,9]; y = (cast(a, i32) - cast(z, i32)) @ (cast(b, i32) "
      "- 3)",
      "a: u8[2,25,90]; z: u8[]; s: f32[]; b: const i8[66,90]; t: const f32[66,1]; c: f32[66]; y = "
      "relu(dequantize(a, s, z) @ transpose(dequantize(b, t)) + c)"};
  for (const char* unit : kUnits) {
    const ScopedVariable chosen("KBAY_CPU_INT8_UNIT", unit);
    for (const std::string text : cases) {
      INFO(std::string(unit), ": ", text);
      CHECK(cpu().plan(Graph::parse(text)).steps().back().engine == "cpu/int8_gemm");
      for (const Layout layout : layouts_of({text}))
        CHECK(run_case(cpu(), {text}, layout).failure == "");
    }
  }
}

TEST_CASE("a convolution of bytes is computed in integers") {
  const std::string centred = "cast(cast(x, i32) - cast(z, i32), f64)";
  const std::string filter = "cast(cast(w, i32) - 3, f64)";
  const std::pair<std::string, bool> cases[] = {
      {"w: const i8[10,6,3,3]; t: const f32[10,1,1,1]; y = relu(conv2d(dequantize(x, s, z), "
       "dequantize(w, t), padding=1))",
       true},
      {"w: u8[10,6,1,1]; y = conv2d(dequantize(x, s), dequantize(w, s, 100), stride=2)", true},
      {"w: i8[5,6,3,2]; y = conv(dequantize(x, s, 7), dequantize(w, s), stride=2, "
       "padding=[0,1,1,2], dilation=[1,2])",
       true},
      {"w: u8[5,6,3,3]; y = cast(round(conv2d(" + centred + ", " + filter +
           ", padding=[2,1])), i32)",
       true},
      {"w: i8[6,1,3,3]; y = cast(round(conv2d(" + centred + ", " + filter +
           ", padding=1, stride=2, groups=6)), i32)",
       false}};
  for (const auto& [rest, is_product] : cases) {
    const Case row{"x: u8[2,6,9,11]; z: u8[]; s: f32[]; " + rest};
    INFO(rest);
    const Outcome outcome = run_case(cpu(), row, Layout::dense);
    REQUIRE(outcome.failure == "");
    CHECK(outcome.plan.value().origin().rewrites.contains("int8_products"));
    CHECK(std::ranges::count(outcome.engines, "cpu/int8_gemm") == (is_product ? 1 : 0));
    for (const Layout layout : layouts_of(row)) CHECK(run_case(cpu(), row, layout).failure == "");
  }
}

TEST_CASE("cpu/int8_gemm: sums of the extreme bytes do not saturate") {
  constexpr int kDepth = 1000;
  const Graph graph = Graph::parse(
      "p: u8[2,1]; q: i8[1,2]; y = cast(copy(broadcast(p, [2,1000])), i32) @ "
      "cast(copy(broadcast(q, [1000,2])), i32)");
  for (const char* unit : kUnits) {
    const ScopedVariable chosen("KBAY_CPU_INT8_UNIT", unit);
    const Plan plan = cpu().plan(graph);
    REQUIRE(plan.steps().back().engine == "cpu/int8_gemm");
    const std::vector<Tensor> inputs{Tensor::from<std::uint8_t>({255, 0}, {2, 1}),
                                     Tensor::from<std::int8_t>({-128, 127}, {1, 2})};
    const std::vector<Tensor> outputs = plan.make_outputs(inputs);
    Context context(plan);
    plan.run(context, inputs, outputs);
    CHECK(values(outputs[0]) == std::vector<float>{-255 * 128 * kDepth, 255 * 127 * kDepth, 0, 0});
  }
}

TEST_CASE(
    "int8_products leaves a product whose parameters vary along K, or whose sums could wrap") {
  for (const std::string product :
       {"(cast(a, i32) - cast(z, i32)) @ cast(b, i32)", "dequantize(a, s) @ dequantize(b, t)",
        "dequantize(a, t, 99999999) @ dequantize(b, t)"}) {
    const Plan plan = cpu().plan(
        Graph::parse("a: u8[8,8]; b: i8[8,8]; z: u8[8]; s: f32[8]; t: f32[]; y = " + product));
    CHECK_MESSAGE(!plan.origin().rewrites.contains("int8_products"), product);
  }
}

}  // namespace
}  // namespace test
