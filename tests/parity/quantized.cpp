#include "base/block_format.hpp"
#include "parity/harness.hpp"

namespace test {
namespace {

const PlanOptions kInt8{.allow_int8 = true};

bool has_int8_kernels() {
  return cpu()
      .plan(Graph::parse("x: f32[1,32]; w: q8_0[8,32]; y = x @ transpose(w)"), kInt8)
      .steps()[0]
      .int8;
}

TEST_CASE("cpu/quantized rounds activations only if allowed, and then stays within the bound") {
  for (const detail::BlockTraits& format : detail::kBlockFormats) {
    for (const std::string rows : {"1", "35"}) {
      const Case row{"x: f32[" + rows + ",512]; w: " + std::string(format.name) +
                     "[45,512]; b: f32[45]; y = relu(x @ transpose(w) + b)"};
      INFO(row.graph);
      const Outcome exact = run_case(cpu(), row, Layout::dense);
      const Outcome rounded = run_case(cpu(), row, Layout::dense, kInt8);
      REQUIRE(exact.failure + rounded.failure == "");
      CHECK(rounded.engines == Names{"cpu/quantized"});
      CHECK(!exact.plan.value().steps()[0].int8);
      CHECK((values(exact.outputs[0]) != values(rounded.outputs[0])) == has_int8_kernels());
    }
  }
}

TEST_CASE("autocast leaves a product with quantized weights to read the blocks") {
  for (const DType precision : {DType::bf16, DType::f16}) {
    Graph graph;
    const Value x = graph.input("x", {DType::f32, {3, 64}});
    const Value w = graph.input(
        "w",
        {.dtype = DType::u8, .shape = {16, 36}, .constant = true, .format = BlockFormat::q4_0});
    graph.output("y", autocast(matmul(x, transpose(w)), precision));
    const auto steps = cpu().plan(graph).steps();
    REQUIRE(steps.size() == 1);
    CHECK(steps[0].engine == "cpu/quantized");
  }
}

// AVX2's pairwise multiply saturates at 16 bits. Rows of +-127 need no rounding.
TEST_CASE("cpu/quantized: the sums of the largest products are exact") {
  for (const detail::BlockTraits& format : detail::kBlockFormats) {
    const int bytes = 256 / format.elements * format.bytes;
    std::vector<std::uint8_t> blocks;
    for (const std::uint8_t fill : {0xff, 0x80, 0x7f, 0x00})
      blocks.insert(blocks.end(), bytes, fill);
    for (std::size_t at = 0; at < blocks.size(); at += format.bytes) {
      detail::store_scale(&blocks[at], format, 1);
      if (format.scales == 2) detail::store_scale(&blocks[at], format, 0, 1);
    }
    std::vector<float> x(256, 127);
    x.insert(x.end(), 256, -127);
    const Plan plan = cpu().plan(Graph::parse("x: f32[2,256]; w: " + std::string(format.name) +
                                              "[4,256]; y = x @ transpose(w)"),
                                 kInt8);
    const std::vector<Tensor> inputs{Tensor::from(x, {2, 256}),
                                     Tensor::from(blocks, {4, bytes}).as_constant()};
    const std::vector<Tensor> outputs = plan.make_outputs(inputs);
    Context context(plan);
    plan.run(context, inputs, outputs);
    for (int i = 0; i < 8; ++i) {
      double total = 0;
      for (int k = 0; k < 256; ++k)
        total += x[i / 4 * 256] *
                 format.decode(&blocks[i % 4 * bytes + k / format.elements * format.bytes],
                               k % format.elements);
      CHECK_MESSAGE(values(outputs[0])[i] == doctest::Approx(total).epsilon(1e-6), format.name);
    }
  }
}

}  // namespace
}  // namespace test
