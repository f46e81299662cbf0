// The check has to be able to fail.
#include "support/support.hpp"

namespace test {
namespace {

/// Checks `text` as run by an engine that fuses all of it, and then spoils the result.
Comparison spoiled(const std::string& text, const std::string& engine) {
  static const Backend backend = Runtime({.plugin_paths = {plugin_path("spoiler")}}).backend("cpu");
  const Plan plan = backend.plan(Graph::parse(text), {.engines = {"spoiler/" + engine}});
  REQUIRE(plan.steps().size() == 1);
  const std::vector<Tensor> inputs = noise_for(backend, plan);
  return check(plan, inputs, plan.make_outputs(inputs), oracle()).steps[0].result;
}

TEST_CASE("small and lone faults fail, in single ops and in fused steps") {
  for (const char* text :
       {"a: f32[20,768]; b: f32[768,30]; y = a @ b",
        "a: f32[20,64]; b: f32[64,30]; y = gelu_tanh(a @ b + 1)",
        "x: f32[1000]; y = gelu(x * x + x)", "x: f32[30,500]; y = sum(x * x, axes=[1])"}) {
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

TEST_CASE("one wrong element in a large tensor fails its step, and names it") {
  const Backend backend = Runtime({.plugin_paths = {plugin_path("wrong")}}).backend("cpu");
  const Plan plan =
      backend.plan(Graph::parse("x: f32[100000]\nr = relu(x)\ny = r * 2"), {.engines = {"wrong"}});
  const std::vector<Tensor> inputs = noise_for(backend, plan);
  const CheckReport report = check(plan, inputs, plan.make_outputs(inputs), oracle());
  CHECK(!report.passed);
  REQUIRE(report.steps.size() == 2);
  CHECK(report.steps[0].line == 2);
  CHECK(report.steps[0].result.reason.starts_with("1 of 100000 elements are wrong; at [99999]"));
  CHECK(report.steps[1].result.passed);  // on its actual inputs
  CHECK(report.output_errors[0] > 0);
  CHECK_FAILS(check(plan, inputs, plan.make_outputs(inputs), backend),
              "the oracle has to be 'reference'");
}

}  // namespace
}  // namespace test
