// Reductions, scans and sorting.
#include "node.hpp"
#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

using Reducer = Value (*)(const Value&, const Axes&, bool);

class Reduction {
 public:
  explicit Reduction(const Node& node) : node_(node), axes_(node.list("axes", 1)) {}

  Value operator()(Reducer reducer, const Value& x) const {
    if (axes_.empty() && node_.flag("noop_with_empty_axes")) return x;
    return reducer(x, axes_, node_.flag("keepdims", true));
  }

  /// The input in a dtype that has the elementary functions.
  [[nodiscard]] Value reals() const {
    return is_float(node_.dtype()) ? widened(node_[0]) : cast(node_[0], DType::f64);
  }

  /// With no elements, the result is the opposite extreme.
  [[nodiscard]] Value extreme(bool largest) const {
    const Value x = node_[0];
    if (x.dtype() == DType::boolean) return (*this)(largest ? any : all, x);
    if (product(x.shape()) > 0) return (*this)(largest ? max : min, x);
    return full(node_.graph(), (*this)(sum, x).shape(), largest ? -HUGE_VAL : HUGE_VAL, DType::f32);
  }

  [[nodiscard]] Value log_sum_exp() const {
    return product(node_.shape()) > 0 ? (*this)(logsumexp, reals()) : extreme(true);
  }

 private:
  const Node& node_;
  Axes axes_;
};

Results arg_extreme(Node& node) {
  const std::int64_t axis = node.axis(0);
  const auto find = node.instruction.op->name == "ArgMax" ? argmax : argmin;
  const bool keepdims = node.flag("keepdims", true);
  if (!node.flag("select_last_index")) return find(node[0], axis, keepdims);
  return node.shape()[axis] - 1 - find(flip(node[0], {axis}), axis, keepdims);
}

using Combine = Value (*)(const Value&, const Value&);

/// An inclusive scan in log n rounds.
Value scanned(Value x, std::int64_t axis, Combine combine) {
  for (std::int64_t gap = 1; gap < x.shape()[axis]; gap *= 2)
    x = concat(slice(x, axis, 0, gap), combine(slice(x, axis, 0, -gap), slice(x, axis, gap)), axis);
  return x;
}

Results cumulative(Node& node) {
  const bool adds = node.instruction.op->name == "CumSum";
  const std::int64_t axis = normalized_axis(node.integers(1).at(0), node.rank());
  const auto directed = [&](const Value& x) { return node.flag("reverse") ? flip(x, {axis}) : x; };
  Value x = directed(node[0]);
  if (node.flag("exclusive") && node.shape()[axis] > 0) {
    const Value identity =
        full(node.graph(), slice(x, axis, 0, 1).shape(), adds ? 0 : 1, x.dtype());
    x = concat(identity, slice(x, axis, 0, -1), axis);
  }
  const Combine multiply = [](const Value& a, const Value& b) { return a * b; };
  return directed(cast(adds ? cumsum(x, axis) : scanned(widened(x), axis, multiply), node.dtype()));
}

Value log_add_exp(const Value& a, const Value& b) {
  const Value larger = maximum(a, b);
  return where(isinf(larger), larger, larger + log1p(exp(-abs(a - b))));
}

Results top_k(Node& node) {
  const bool flips = is_uint64(node.type());
  const auto ordered = [&](const Value& x) {
    return flips ? bitwise_xor(x, std::numeric_limits<std::int64_t>::min()) : x;
  };
  const auto [values, indices] =
      topk(ordered(node[0]), node.given(1) ? node.integers(1).at(0) : node.integer("k"),
           node.axis(-1), node.flag("largest", true));
  node.typed_results = 1;
  return {ordered(values), indices};
}

}  // namespace

Ops reduction_ops() {
  Ops ops{{"ArgMax", 1, "axis keepdims select_last_index", arg_extreme},
          {"ArgMin", 1, "axis keepdims select_last_index", arg_extreme},
          {"CumProd", 2, "exclusive reverse", cumulative},
          {"CumSum", 2, "exclusive reverse", cumulative},
          {"LogCumSumExp", 1, "axis",
           [](Node& node) {
             return cast(scanned(widened(node[0]), node.axis(0), log_add_exp), node.dtype());
           }},
          {"TopK", 2, "axis k largest sorted", top_k, kAnyInteger}};
  using R = const Reduction&;
  using X = const Value&;
  using Row = std::pair<std::string_view, Value (*)(R, X)>;
  for (const Row& row : std::initializer_list<Row>{
           {"ReduceL1", [](R reduce, X x) { return reduce(sum, abs(x)); }},
           {"ReduceL2", [](R reduce, X) { return sqrt(reduce(sum, pow(reduce.reals(), 2))); }},
           {"ReduceLogSum", [](R reduce, X) { return log(reduce(sum, reduce.reals())); }},
           {"ReduceLogSumExp", [](R reduce, X) { return reduce.log_sum_exp(); }},
           {"ReduceMax", [](R reduce, X) { return reduce.extreme(true); }},
           {"ReduceMean",
            [](R reduce, X x) { return reduce(mean, is_float(x.dtype()) ? x : reduce.reals()); }},
           {"ReduceMin", [](R reduce, X) { return reduce.extreme(false); }},
           {"ReduceProd", [](R reduce, X x) { return reduce(prod, x); }},
           {"ReduceSum", [](R reduce, X x) { return reduce(sum, x); }},
           {"ReduceSumSquare",
            [](R reduce, X x) { return reduce(sum, widened(x) * widened(x)); }}}) {
    ops.push_back({row.first, 2, "axes keepdims noop_with_empty_axes", [row](Node& node) {
                     return cast(row.second(Reduction(node), node[0]), node.dtype());
                   }});
  }
  return ops;
}

}  // namespace kbay::onnx
