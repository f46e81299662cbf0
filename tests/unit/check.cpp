// Tests that check() detects wrong results.
#include "support/support.hpp"

namespace test {
namespace {

/// Runs check() on `text` with an engine that fuses the whole graph and corrupts the result.
Comparison spoiled(const std::string& text, const std::string& engine) {
  static const Backend backend = Runtime({.plugin_paths = {plugin_path("spoiler")}}).backend("cpu");
  const Plan plan = backend.plan(Graph::parse(text), {.engines = {"spoiler/" + engine}});
  REQUIRE(plan.steps().size() == 1);
  const std::vector<Tensor> inputs = random_inputs_for(backend, plan);
  return check(plan, inputs, plan.make_outputs(inputs), oracle()).steps[0].result;
}

TEST_CASE("check catches small and single-element errors, in single ops and in fused steps") {
  for (const char* text :
       {"a: f32[20,768]; b: f32[768,30]; y = a @ b",
        "a: f32[20,64]; b: f32[64,30]; y = gelu_tanh(a @ b + 1)",
        "x: f32[1000]; y = gelu(x * x + x)", "x: f32[30,500]; y = sum(x * x, axes=[1])",
        "x: f32[30,500]; y = softmax(x)", "x: f32[30,500]; g: f32[500]; y = layer_norm(x, g)",
        "q: f32[1,2,40,32]; k: f32[1,2,50,32]; y = attention(q, k, k, causal=true)",
        "x: f32[1,32,9,9]; w: f32[8,32,3,3]; y = conv2d(x, w)"}) {
    INFO(std::string(text));
    CHECK(spoiled(text, "nothing").reason == "");
    for (const char* engine : {"ten_bits", "last_is_nan", "last_is_off"})
      CHECK_MESSAGE(!spoiled(text, engine).passed, std::string(engine));
  }
}

TEST_CASE("an error that is within every element's bound can still fail the L2 limit") {
  CHECK(spoiled("a: f32[20,768]; b: f32[768,30]; y = a @ b", "biased")
            .reason.starts_with("the relative L2 error is"));
}

TEST_CASE("check reports a result as unjudged if its error bound exceeds its value") {
  const auto unjudged = [](const Floats& x) {
    const Plan plan = cpu().plan(Graph::parse("x: f32[3]; y = sum(x)"));
    const std::vector<Tensor> inputs{floats(x)};
    return check(plan, inputs, plan.make_outputs(inputs), oracle()).steps[0].result.unjudged;
  };
  CHECK(unjudged({1, 2, 3}) == 0);
  CHECK(unjudged({3e38F, 3e38F, -3e38F}) == 1);
}

TEST_CASE("check passes a plan that flushes subnormals") {
  const std::vector<Tensor> inputs{floats({1e-39F, -1e-39F, 0, 1})};
  for (const std::string result :
       {"relu(x)", "-x", "x * 1e30", "x > 0", "cast(x, bf16)", "max(x)"}) {
    const Plan plan =
        cpu().plan(Graph::parse("x: f32[4]; y = " + result), {.flush_subnormals = true});
    CHECK_MESSAGE(check(plan, inputs, plan.make_outputs(inputs), oracle()).passed, result);
  }
}

TEST_CASE("check passes Winograd next to a huge pixel, and next to an infinite one") {
  const Plan plan =
      cpu().plan(Graph::parse("x: f32[1,32,8,8]; w: const f32[32,32,3,3]; y = conv2d(x, w)"),
                 {.engines = {"cpu/winograd"}});
  REQUIRE(plan.steps().back().winograd);
  Floats weights = values(Tensor::random(DType::f32, {32, 32, 3, 3}, 0));
  for (std::size_t tap = 0; tap < weights.size(); tap += 9) weights[tap] = 0;
  for (const float pixel : {1e7F, kInf}) {
    Floats x = values(Tensor::random(DType::f32, {2048}, 1));
    x[18] = pixel;
    const std::vector<Tensor> inputs{floats(x, {1, 32, 8, 8}),
                                     floats(weights, {32, 32, 3, 3}).as_constant()};
    const CheckReport report = check(plan, inputs, plan.make_outputs(inputs), oracle());
    CHECK(report.passed);
    CHECK(report.output_errors[0] < 1e-5);
  }
}

TEST_CASE("check finds and locates one wrong element in a large tensor") {
  const Backend backend = Runtime({.plugin_paths = {plugin_path("wrong")}}).backend("cpu");
  const Plan plan =
      backend.plan(Graph::parse("x: f32[100000]\nr = relu(x)\ny = r * 2"), {.engines = {"wrong"}});
  const std::vector<Tensor> inputs = random_inputs_for(backend, plan);
  const CheckReport report = check(plan, inputs, plan.make_outputs(inputs), oracle());
  CHECK(!report.passed);
  REQUIRE(report.steps.size() == 2);
  CHECK(report.steps[0].line == 2);
  CHECK(report.steps[0].result.reason.starts_with("1 of 100000 elements are wrong; at [99999]"));
  CHECK(report.steps[1].result.passed);  // each step is checked on its actual inputs
  CHECK(report.output_errors[0] > 0);
  CHECK_FAILS(check(plan, inputs, plan.make_outputs(inputs), backend),
              "the oracle has to be 'reference'");
}

}  // namespace
}  // namespace test
