// Simple f32 implementations of all primitive ops. The runtime decomposes other ops into these.
// Graphs that compute on bools or indices, such as masked attention, also need them on bool and
// i64.
#include <cmath>
#include <map>

#include "device.hpp"

namespace {

namespace sdk = kbay::sdk;
using Index = std::int64_t;
using Floats = sdk::View<const float>;

const std::map<std::string_view, float (*)(float, float)> kArithmetic{
    {"copy", [](float a, float) { return a; }},
    {"neg", [](float a, float) { return -a; }},
    {"abs", [](float a, float) { return std::abs(a); }},
    {"sqrt", [](float a, float) { return std::sqrt(a); }},
    {"exp", [](float a, float) { return std::exp(a); }},
    {"log", [](float a, float) { return std::log(a); }},
    {"tanh", [](float a, float) { return std::tanh(a); }},
    {"erf", [](float a, float) { return std::erf(a); }},
    {"add", [](float a, float b) { return a + b; }},
    {"sub", [](float a, float b) { return a - b; }},
    {"mul", [](float a, float b) { return a * b; }},
    {"div", [](float a, float b) { return a / b; }},
    {"pow", [](float a, float b) { return std::pow(a, b); }},
    {"maximum", [](float a, float b) { return a > b || std::isnan(a) ? a : b; }},
    {"minimum", [](float a, float b) { return a < b || std::isnan(a) ? a : b; }}};

const std::map<std::string_view, bool (*)(float, float)> kTests{
    {"isfinite", [](float a, float) { return std::isfinite(a); }},
    {"eq", [](float a, float b) { return a == b; }},
    {"ne", [](float a, float b) { return a != b; }},
    {"lt", [](float a, float b) { return a < b; }},
    {"le", [](float a, float b) { return a <= b; }},
    {"gt", [](float a, float b) { return a > b; }},
    {"ge", [](float a, float b) { return a >= b; }}};

template <class Result>
void map(const sdk::Call& call, Result (*op)(float, float)) {
  const Floats last = call.input<float>(call.graph.node(0).input_count - 1);
  sdk::for_each([&](Result& y, float a, float b) { y = op(a, b); }, call.output<Result>(),
                call.input<float>(0), last);
}

/// Accumulates the output in f64, which keeps long sums accurate. `add` receives the accumulators.
template <class Add>
void accumulate(const sdk::Call& call, double start, Add add) {
  kbay_tensor wide = call.graph.output(0);
  wide.dtype = KBAY_F64;
  std::ranges::copy(sdk::dense_layout(call.graph, call.graph.node(0).outputs[0]).strides,
                    wide.strides);
  std::vector<double> memory(sdk::element_count(wide), start);
  const sdk::View<double> totals(wide, {memory.data(), 0});
  add(totals);
  sdk::for_each([](float& y, double total) { y = static_cast<float>(total); }, call.output<float>(),
                totals);
}

void matmul(const sdk::Call& call) {
  const Floats a = call.input<float>(0);
  const Floats b = call.input<float>(1);
  accumulate(call, 0, [&](const sdk::View<double>& totals) {
    for (Index k = 0; k < a.size(-1); ++k) {
      sdk::for_each([](double& total, double left, double right) { total += left * right; }, totals,
                    a.slice(-1, k).broadcast(totals.tensor()),
                    b.slice(-2, k).broadcast(totals.tensor()));
    }
  });
}

void reduce(const sdk::Call& call) {
  const std::string_view op = call.graph.op(0);
  const sdk::Sizes axes = sdk::attribute(call.graph.node(0), "axes");
  const Floats x = call.input<float>();
  accumulate(call, op == "sum" ? 0 : (op == "max" ? -HUGE_VAL : HUGE_VAL),
             [&](const sdk::View<double>& totals) {
               kbay_tensor spread =
                   x.tensor();  // the totals, with a stride of 0 along each reduced axis
               spread.dtype = KBAY_F64;
               for (Index axis = spread.rank - 1, stride = 1; axis >= 0; --axis) {
                 const bool is_reduced = std::ranges::count(axes, axis) > 0;
                 spread.strides[axis] = is_reduced ? 0 : stride;
                 stride *= is_reduced ? 1 : spread.shape[axis];
               }
               const auto pick = kArithmetic.at(op == "max" ? "maximum" : "minimum");
               sdk::for_each(
                   [&, adds = op == "sum"](double& total, float term) {
                     total = adds ? total + term : pick(static_cast<float>(total), term);
                   },
                   sdk::View<double>(spread, {totals.data(), 0}), x);
             });
}

constexpr auto kAssign = [](auto& to, float from) { to = from; };

void pad(const sdk::Call& call) {
  const Floats x = call.input<float>();
  sdk::View<float> inside = call.output<float>();
  sdk::for_each([](float& y) { y = 0; }, inside);
  for (int axis = 0; const Index before : sdk::attribute(call.graph.node(0), "before")) {
    inside = inside.slice(axis, before, x.size(axis));
    ++axis;
  }
  sdk::for_each(kAssign, inside, x);
}

void gather_or_add(const sdk::Call& call) {
  const auto axis = static_cast<int>(sdk::attribute(call.graph.node(0), "axis")[0]);
  const Floats x = call.input<float>(0);
  const sdk::View<const Index> indices = call.input<Index>(1);
  for (Index i = 0; i < indices.size(0); ++i) {
    if (indices(i) >= 0 && indices(i) < x.size(axis)) continue;
    *sdk::address<std::int32_t>(call.fault) = KBAY_FAULT_BAD_INDEX;
    return;
  }
  if (call.graph.op(0) == "index_select") {
    for (Index i = 0; i < indices.size(0); ++i)
      sdk::for_each(kAssign, call.output<float>().slice(axis, i), x.slice(axis, indices(i)));
    return;
  }
  accumulate(call, 0, [&](const sdk::View<double>& totals) {
    sdk::for_each(kAssign, totals, x);
    for (Index i = 0; i < indices.size(0); ++i)
      sdk::for_each([](double& total, float term) { total += term; },
                    totals.slice(axis, indices(i)), call.input<float>(2).slice(axis, i));
  });
}

void run(const sdk::Call& call) {
  const std::string_view op = call.graph.op(0);
  if (kArithmetic.contains(op)) return map(call, kArithmetic.at(op));
  if (kTests.contains(op)) return map(call, kTests.at(op));
  if (op == "matmul") return matmul(call);
  if (op == "pad") return pad(call);
  if (op.starts_with("index_")) return gather_or_add(call);
  if (op != "where") return reduce(call);
  sdk::for_each([](float& y, bool is_first, float a, float b) { y = is_first ? a : b; },
                call.output<float>(), call.input<bool>(0), call.input<float>(1),
                call.input<float>(2));
}

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  const std::string_view op = graph.op(0);
  const bool is_pointwise = (kArithmetic.contains(op) || kTests.contains(op) || op == "where") &&
                            graph.understands(0, {});
  const bool indexes = graph.matches(0, {"index_select", "index_add"}, {"axis"});
  if (!is_pointwise && !indexes &&
      !graph.matches(0, {"matmul", "sum", "max", "min", "pad"},
                     {"axes", "keepdims", "before", "after"}))
    return proposal.decline("it runs only the primitives");
  const int values = op == "where" ? 1 : 0;
  if (graph.input(0, values).dtype != KBAY_F32 ||
      graph.output(0).dtype != (kTests.contains(op) ? KBAY_BOOL : KBAY_F32))
    return proposal.decline("it takes only f32");
  proposal.offer_nodes({0}, indexes ? KBAY_NOTE_MAY_FAULT : 0);
}

constexpr sdk::Engine kPrimitives{"primitives", propose, sdk::build<sdk::Function<run>>};

}  // namespace

const kbay_plugin* kbay_plugin_entry() {
  return sdk::plugin<kPrimitives>("@NAME@", "0.1", "@NAME@", sdk::device<Device>);
}
