#include <numbers>

#include "graph/ops/pointwise_table.hpp"
#include "parity/harness.hpp"

namespace test {
namespace {

TEST_CASE("every case matches the reference on every backend, in every layout") {
  for (const Backend& backend : backends()) {
    // Plan everything first, so that the GPU simulator can compile the kernels in batches.
    for_each_case(
        [&](const Case& row) { error_of([&] { (void)backend.plan(Graph::parse(row.graph)); }); });
    Tally tally;
    for_each_case([&](const Case& row) {
      // sim and the reference share their kernels, which have no special paths for large shapes.
      if (row.large && (backend.name() == "reference" || backend.name() == "sim:0")) return;
      for (const Layout layout : layouts_for(row)) {
        const Outcome outcome = run_case(backend, row, layout);
        CHECK(outcome.failure == "");
        tally.add(outcome.engines);
      }
    });
    if (!runs_every_case()) continue;
    Names engines = tally.engines();
    // Whether these are chosen depends on the processor.
    std::erase_if(engines, [](const std::string& name) {
      return name.starts_with("onednn/") || name.starts_with("cpu/bf16_");
    });
    if (backend.name() == "cpu") {
      CHECK(engines == Names{"cpu/assemble",  "cpu/attention",      "cpu/attention_gradient",
                             "cpu/conv",      "cpu/conv_gradient",  "cpu/depthwise",
                             "cpu/gemm",      "cpu/group_norm",     "cpu/index",
                             "cpu/int8_gemm", "cpu/integer_matmul", "cpu/pointwise",
                             "cpu/pool",      "cpu/pool_gradient",  "cpu/quantized",
                             "cpu/row_chain", "cpu/row_gradients",  "cpu/rows",
                             "cpu/scan",      "cpu/sort",           "cpu/unscale",
                             "cpu/winograd"});
    } else if (backend.name().starts_with("cuda")) {
      CHECK(engines == Names{"cuda/assemble", "cuda/attention", "cuda/cublaslt", "cuda/cudnn",
                             "cuda/index", "cuda/pointwise", "cuda/pool", "cuda/quantized",
                             "cuda/rows", "cuda/scan", "cuda/sort", "cuda/thin_matmul",
                             "cuda/tiled_matmul", "cuda/unscale"});
    }
  }
}

TEST_CASE("single ops on random inputs are within the dtype's tolerance") {
  const std::pair<std::string, double> limits[] = {
      {"f64", 1e-13}, {"f32", 1e-5}, {"f16", 1e-3}, {"bf16", 8e-3}};
  for (const Backend& backend : backends()) {
    for (const auto& [type, limit] : limits) {
      for (const char* expression :
           {"x @ transpose(x)", "gelu(x)", "gelu_tanh(x)", "silu(x)", "exp(x)", "erf(x)", "tanh(x)",
            "x / 3", "sum(x, axes=[1])", "mean(x, axes=[0])"}) {
        const Outcome outcome =
            run_case(backend, {"x: " + type + "[40,1500]; y = " + expression}, Layout::dense);
        REQUIRE(outcome.failure == "");
        CHECK_MESSAGE(outcome.errors[0] <= limit, backend.name(), " ", type, " ",
                      std::string(expression));
      }
    }
  }
}

TEST_CASE("elementary functions are within tolerance over the whole range of f32") {
  Floats sweep;
  for (std::uint64_t bits = 0; bits < (std::uint64_t{1} << 32); bits += 40009)
    sweep.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  for (int step = -110'000; step <= 110'000; ++step)
    sweep.push_back(static_cast<float>(step) / 1000);
  for (const Backend& backend : backends()) {
    const std::vector<Tensor> inputs{backend.upload(floats(sweep))};
    for (const detail::PointwiseRow& row : detail::kPointwiseRows) {
      if (row.operands > 1 || row.cost < 4) continue;
      const std::string op(row.name);
      const Plan plan = backend.plan(Graph::parse("y = " + op + "(x)", {{"x", inputs[0].spec()}}));
      for (const StepCheck& step : check(plan, inputs, plan.make_outputs(inputs), oracle()).steps) {
        CHECK_MESSAGE(step.result.reason == "", backend.name(), " ", op);
      }
    }
  }
}

TEST_CASE("cpu/pointwise is within tolerance over the whole range of f64") {
  std::vector<double> sweep;
  for (std::uint64_t step = 0; step < 20'000; ++step)
    sweep.push_back(std::bit_cast<double>(step * 0x9e3779b97f4a7c15U));
  for (int step = -9'000; step <= 9'000; ++step) {
    for (const double unit : {1e-4, 1e-3, 0.0831, std::numbers::pi / 8})
      sweep.push_back(step * unit);
  }
  const std::vector<Tensor> inputs{Tensor::from(sweep, {std::ssize(sweep)})};
  for (const detail::PointwiseRow& row : detail::kPointwiseRows) {
    if (row.cost < detail::kVectorCost || row.name == "random_bits") continue;
    for (const std::string& operands :
         row.operands == 1 ? Names{"x"}
                           : Names{"x, flip(x, 0) * 0.37", "x, x * 0 + 3", "x * 0 + 1.7, x"}) {
      const std::string text = "y = " + std::string(row.name) + "(" + operands + ")";
      const Plan plan = cpu().plan(Graph::parse(text, {{"x", inputs[0].spec()}}));
      for (const StepCheck& step : check(plan, inputs, plan.make_outputs(inputs), oracle()).steps)
        CHECK_MESSAGE(step.result.reason == "", text);
    }
  }
}

// The engine is forced, because whether the cost model picks it depends on the instruction set.
TEST_CASE("cpu/winograd matches the reference on every case it accepts") {
  int served = 0;
  for (const Case& row : cases()) {
    if (row.graph.find("3,3]") == std::string::npos ||
        row.graph.find("w: const f32") == std::string::npos)
      continue;
    for (const Layout layout : layouts_for(row)) {
      const Outcome outcome = run_case(cpu(), row, layout, {.engines = {"cpu/winograd"}});
      if (outcome.failure.find("serves no step") != std::string::npos) continue;
      CHECK(outcome.failure == "");
      ++served;
    }
  }
  CHECK(served >= 12);
}

TEST_CASE("over 2^31 elements: matmul and reductions are correct" * doctest::skip()) {
  const auto ones = [](const Shape& shape) {
    return floats(Floats(shape[0] * shape[1], 1), shape).to_host(DType::bf16);
  };
  const Backend backend = backends()[0];
  const Tensor product =
      run(backend, "a @ b", {{"a", ones({65536, 2})}, {"b", ones({2, 32769})}})[0];
  const std::vector<Tensor> extremes =
      run(backend, "low = min(x); high = max(x); twos = sum(x == 2)", {{"x", product}});
  CHECK(values(extremes[0]) == Floats{2});
  CHECK(values(extremes[1]) == Floats{2});
  CHECK(extremes[2].to_vector<std::int64_t>() == Integers{std::int64_t{65536} * 32769});
}

}  // namespace
}  // namespace test
