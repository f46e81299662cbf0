// The kernels for AMX and AVX512-BF16, on software models of their instructions. A processor that
// has a unit also runs it in all other tests.
#include "parity/harness.hpp"

namespace test {
namespace {

TEST_CASE("cpu/bf16_gemm, cpu/bf16_conv and attention match the reference on both units' models") {
  const std::string heads = "q: bf16[1,2,70,48]; k: bf16[1,1,135,48]; v: bf16[1,1,135,40]; ";
  const std::pair<std::string, std::string> cases[] = {
      {"cpu/bf16_gemm",
       "x: bf16[133,300]; w: const bf16[300,70]; b: bf16[70]; y = gelu(x @ w + b)"},
      {"cpu/bf16_gemm", "x: bf16[3,49,61]; w: bf16[3,61,31]; y = x @ w"},
      {"cpu/bf16_gemm", "x: bf16[1,64]; w: const bf16[64,600]; y = cast(x @ w, f32) * 2"},
      {"cpu/bf16_gemm", "x: bf16[40,1100]; w: bf16[1100,33]; y = relu(x @ w)"},
      {"cpu/bf16_gemm", "x: bf16[260,40]; w: bf16[40,40]; y = x @ w - x"},
      {"cpu/bf16_conv",
       "x: bf16[2,33,7,9]; w: const bf16[40,33,3,3]; y = relu(conv2d(x, w, 1, 1))"},
      {"cpu/bf16_conv", "x: bf16[1,48,8,8]; w: const bf16[62,24,1,1]; y = conv2d(x, w, groups=2)"},
      {"cpu/attention", heads + "y = attention(q, k, v, causal=true)"},
      {"cpu/attention", heads + "m: f32[70,135]; y = attention(q, k, v, mask=m > -1, scale=0.3)"},
      {"cpu/attention_gradient",
       heads + "d: bf16[1,2,70,40]; a, b, c = attention_grad(d, q, k, v, causal=true)"}};
  for (const char* unit : {"amx-model", "avx512-model"}) {
    const ScopedVariable chosen("KBAY_CPU_BF16_UNIT", unit);
    for (const auto& entry : cases) {
      const auto& [engine, text] = entry;
      INFO(std::string(unit), ": ", entry.second);
      const std::vector<StepInfo> steps = cpu().plan(Graph::parse(text)).steps();
      CHECK(steps.back().engine == engine);
      if (engine.starts_with("cpu/attention")) CHECK(steps.back().knobs == "bf16_unit=1");
      for (const Layout layout : layouts_of({text}))
        CHECK(run_case(cpu(), {text}, layout).failure == "");
    }
  }
}

TEST_CASE("cpu/bf16_gemm: naming a unit that does not exist is an error") {
  const ScopedVariable chosen("KBAY_CPU_BF16_UNIT", "abacus");
  CHECK_FAILS(Runtime().backend("cpu"), "KBAY_CPU_BF16_UNIT=abacus");
}

}  // namespace
}  // namespace test
