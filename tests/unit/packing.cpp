#include "support/support.hpp"

namespace test {
namespace {

Plan product(const std::string& rows, const std::string& tail = "") {
  return cpu().plan(Graph::parse(
      "x: f32[" + rows + ",64]; w: const f32[64,48]; b: const f32[48]; y = x @ w + b" + tail));
}

struct Constants {
  Constants() {
    const Tensor original = Tensor::random(DType::f32, {64, 48}, 0);
    const auto owner = std::make_shared<Tensor>(original);
    alive = owner;
    named = {{"w", Tensor::wrap(original.data(), original.spec(), owner).as_constant()},
             {"b", Tensor::random(DType::f32, {48}, 1).as_constant()}};
  }

  [[nodiscard]] std::vector<Tensor> inputs_for(const Plan& plan) const {
    return {Tensor::random(DType::f32, plan.inputs()[0].spec.shape, 2), named.at("w"),
            named.at("b")};
  }

  std::weak_ptr<Tensor> alive;
  NamedTensors named;
};

TEST_CASE("pack_constants frees an original that no plan reads, and results are unchanged") {
  const std::vector<Plan> plans{product("1"), product("40")};
  Constants constants;
  const Floats before = values(run(plans[1], constants.inputs_for(plans[1]))[0]);
  pack_constants(plans, constants.named);
  CHECK(constants.alive.expired());
  CHECK(values(run(plans[1], constants.inputs_for(plans[1]))[0]) == before);
  const Plan later = product("2");
  CHECK(values(run(later, constants.inputs_for(later))[0]) ==
        Floats(before.begin(), before.begin() + 96));
  CHECK(values(constants.named["b"]).size() == 48);
  pack_constants(plans, constants.named);
}

TEST_CASE("pack_constants keeps an original that a plan reads") {
  Constants constants;
  pack_constants({product("1"), product("1", "; z = sum(w)")}, constants.named);
  CHECK(!constants.alive.expired());
}

TEST_CASE("reading a constant whose original pack_constants freed is an error") {
  const Plan plan = product("3");
  Constants constants;
  pack_constants({plan}, constants.named);
  const Tensor w = constants.named["w"];
  const std::vector<Tensor> inputs = constants.inputs_for(plan);
  CHECK(w.shape() == Shape{64, 48});
  CHECK_FAILS(w.data(), "only the packed forms");
  CHECK_FAILS(w.to_host(), "only the packed forms");
  CHECK_FAILS(w.view({4}), "only the packed forms");
  CHECK_FAILS(w.as_constant(), "only the packed forms");
  CHECK_FAILS(check(plan, inputs, plan.make_outputs(inputs), oracle()), "only the packed forms");
  CHECK_FAILS(diff(plan, inputs, oracle()), "only the packed forms");
  CHECK_FAILS(run(product("3", "; z = sum(w)"), inputs),
              "input 'w' has only the forms that other plans read");
  const Plan turned =
      cpu().plan(Graph::parse("x: f32[3,48]; w: const f32[64,48]; y = x @ transpose(w)"));
  CHECK_FAILS(run(turned, {Tensor::random(DType::f32, {3, 48}, 0), w}),
              "input 'w' has only the forms");
}

}  // namespace
}  // namespace test
