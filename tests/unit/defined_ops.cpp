#include <kbay/sdk.hpp>

#include "support/support.hpp"

namespace test {
namespace {

/// A cumulative sum and its total. It has no decomposition, so only host backends can run it.
struct Scan {
  static constexpr const char* kName = "app.scan";
  static constexpr int kInputs = 1;
  static constexpr int kOutputs = 2;
  static constexpr kbay_attribute kAttributes[] = {sdk::real("start", 0), sdk::integer<1>("times")};
  static std::vector<sdk::Type> infer(const sdk::Graph& call) {
    sdk::require(call.input(0).rank == 1 && sdk::is_float(call.input(0).dtype),
                 "it takes a list of floats");
    return {sdk::type_like(call.input(0)), {call.input(0).dtype, {}}};
  }
  static void reference(const sdk::Call& call) {
    double total = sdk::real_attribute(call.graph.node(0), "start");
    const auto times = static_cast<double>(sdk::attribute(call.graph.node(0), "times")[0]);
    sdk::for_each([&](double& y, double x) { y = total += times * x; }, call.output<double>(0),
                  call.input<double>());
    call.output<double>(1)() = total;
  }
};

std::string parts;
std::string slopes;

/// An op whose decomposition and gradient are the graph text in `parts` and `slopes`.
struct Scripted {
  static constexpr const char* kName = "app.scripted";
  static constexpr int kInputs = 1;
  static std::vector<sdk::Type> infer(const sdk::Graph& call) {
    return {sdk::type_like(call.input(0))};
  }
  static void reference(const sdk::Call& call) {
    sdk::for_each([](double& y, double x) { y = x * x; }, call.output<double>(),
                  call.input<double>());
  }
  static std::string decompose(const sdk::Graph&) { return parts; }
  static std::string gradient(const sdk::Graph&) { return slopes; }
};

TEST_CASE("a custom op works in graph text and in C++, and passes the check") {
  register_op(sdk::Definition<Scan>::get());
  const Logged logged;
  const Backend backend = logged.runtime.backend("cpu");
  const Tensor x = floats({1, 9, 2, 9, 3}).to_host(DType::f16).view({3}, {2});
  const std::vector<Tensor> found = run(backend, "a, b = app.scan(x, 10, times=2)", {{"x", x}});
  CHECK(values(found[0]) == Floats{12, 16, 22});
  CHECK(to_string(found[1].spec()) == "f16[]");
  CHECK(logged.said("only the slow engine reference/defined"));
  const auto total = backend.compile(
      [](const Value& list) { return call_op("app.scan", {list}, {{"start", 1}})[1]; });
  CHECK(values(total(x)) == Floats{7});

  const Plan plan =
      backend.plan(Graph::parse(Graph::parse("x: f32[999]; a, b = app.scan(x * 2)").to_text()));
  const std::vector<Tensor> inputs = random_inputs_for(backend, plan);
  CHECK(check(plan, inputs, plan.make_outputs(inputs), oracle()).passed);
  CHECK_FAILS(sim().plan(plan.graph()), "no engine on sim:0 can run app.scan");
}

TEST_CASE("errors name the misuse or the invalid definition of a custom op") {
  register_op(sdk::Definition<Scan>::get());
  Graph graph;
  const Value x = graph.input("x", {DType::f32, {3}});
  CHECK_FAILS(Graph::parse("x: f32[2,2]; a, b = app.scan(x)"),
              "line 1, column 21: app.scan: it takes a list of floats");
  CHECK_FAILS(Graph::parse("x: f32[2]; app.scam(x)"), "there is app.scan");
  CHECK_FAILS(call_op("nobody.op", {x}), "no Runtime has found a plugin 'nobody'");
  CHECK_FAILS(call_op("app.scan", {x, x}), "takes 1 operand, and got 2");
  CHECK_FAILS(call_op("app.scan", {x}, {{"times", 1.5}}), "times has to be an integer");
  CHECK_FAILS(call_op("app.scan", {x}, {{"time", 1}}), "has no attribute 'time'");
  CHECK_FAILS(grad(call_op("app.scan", {x})[1], x), "app.scan has no gradient");

  static kbay_op twin = sdk::Definition<Scan>::get();
  CHECK_FAILS(register_op(twin), "already defined");
  twin.name = "relu";
  CHECK_FAILS(register_op(twin), "is not named NAMESPACE.OP");
  twin.name = "app.twin";
  twin.reference = nullptr;
  CHECK_FAILS(register_op(twin), "needs infer, reference");
}

TEST_CASE("a custom op's decomposition runs on any device, and an invalid one is reported") {
  register_op(sdk::Definition<Scripted>::get());
  const NamedTensors inputs{{"x", floats({3, -4})}};
  const auto with = [&](const char* decomposition, const char* gradient) {
    parts = decomposition;
    slopes = gradient;
    return values(run(sim(), "y = app.scripted(x); z = y + grad(sum(y), x)", inputs)[0]);
  };
  const char* const right = "dx0 = 2 * x0 * dy0";
  CHECK(with("x0 * x0", right) == Floats{15, 8});
  CHECK_FAILS(with("app.scripted(x0)", right), "which is not the runtime's own");
  CHECK_FAILS(with("sum(x0)", right), "give different types or shapes");
  CHECK_FAILS(with("w: f32[2]; x0 * w", right), "declares the input 'w'");
  CHECK_FAILS(with("overwrite(x0, x0 * x0)", right), "overwrites an input");
  CHECK_FAILS(with("x0 * x1", right), "the decomposition of app.scripted");
  CHECK_FAILS(with("x0 * x0", "dx1 = dy0 * 2"), "returns 'dx1' as f32[2], which fits no input");
}

TEST_CASE("a plugin's op is found through any Runtime, whatever its device") {
  const Runtime runtime({.plugin_paths = {plugin_path("sloppy")}});
  CHECK(values(run(oracle(), "sloppy.square(x)", {{"x", floats({-3})}})[0]) == Floats{9});
}

}  // namespace
}  // namespace test
