#include "parity/harness.hpp"
#include "tuning/fixture.hpp"

namespace test {
namespace {

TEST_CASE_FIXTURE(ScriptedDevice, "diff names the first bad step, its line and its worst element") {
  script.engines = {{.name = "bad", .fault = Fault::one_wrong_element, .only_op = "matmul"},
                    {.name = "good", .estimate = 1}};
  const Backend backend = open();
  const Backend other = logged->runtime.backend("cpu");
  const Plan plan = backend.plan(Graph::parse(
      "x: f32[700,40]; w: const f32[40,600]\nt = tanh(x)\np = t @ w\ny = p @ transpose(w)"));
  const std::optional<Difference> found = diff(plan, random_inputs_for(backend, plan), other);
  REQUIRE(found);
  CHECK(found->index == 1);
  CHECK(found->line == 3);
  CHECK(found->step.engine == "arena/bad");
  CHECK(found->worst == Shape{269, 138});
  CHECK(found->value - found->other_value == doctest::Approx(1));
  CHECK(found->reason.find("arena:0 is wrong") != std::string::npos);
  CHECK(found->reason.find("cpu is right") != std::string::npos);

  CHECK(found->inputs.at("x0").shape() == Shape{1, 40});
  const Plan small = backend.plan(Graph::parse(found->graph));
  std::vector<Tensor> inputs;
  for (const Port& port : small.inputs())
    inputs.push_back(backend.upload(found->inputs.at(port.name), port.spec));
  CHECK(diff(small, inputs, other));
  CHECK_FAILS(diff(small, inputs, backend), "both sides are the backend arena:0");
}

TEST_CASE_FIXTURE(ScriptedDevice, "diff reports when the other backend is the wrong one") {
  script.engines = {{.name = "bad", .fault = Fault::wrong_by_a_little}};
  const Backend other = open();
  const Plan plan = cpu().plan(Graph::parse("x: f32[50]; y = exp(x)"));
  const std::optional<Difference> found = diff(plan, random_inputs_for(cpu(), plan), other);
  REQUIRE(found);
  CHECK(found->reason.find("cpu is right") != std::string::npos);
  CHECK(found->reason.find("arena:0 is wrong") != std::string::npos);
}

TEST_CASE("diff finds no difference between correct backends on the parity cases") {
  for_each_case([](const Case& row) {
    if (row.data == Data::special) return;
    const bool fused = row.graph.size() % 2 == 0;
    const Backend backend = fused ? cpu() : sim();
    const Plan plan = backend.plan(Graph::parse(row.graph));
    const std::optional<Difference> found =
        diff(plan, random_inputs_for(backend, plan), fused ? sim() : cpu());
    CHECK_MESSAGE((found ? found->reason : "") == "", row.graph);
  });
}

}  // namespace
}  // namespace test
