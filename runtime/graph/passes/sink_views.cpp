// sink_views: f(reshape(x)) becomes reshape(f(x)) for a pointwise f, and likewise for permute and
// transpose. Engines see no views, so only then can f be fused with what computes x.
#include <kbay/ops.hpp>

#include "base/access.hpp"
#include "base/layout.hpp"
#include "graph/passes/rewriter.hpp"

namespace kbay::detail {
namespace {

constexpr std::size_t kMostViews = 6;

/// A value as reshapes and permutations of another.
struct ViewChain {
  Expr base;
  std::vector<Expr> views{};  ///< outermost first

  explicit ViewChain(Expr value) : base(value) {
    while (views.size() < kMostViews && base.producer() != nullptr &&
           only_reorders(*base.producer())) {
      views.push_back(base);
      base = base[0];
    }
  }
};

/// The strides that a value will have, assuming that computed results are contiguous.
Strides likely_strides(const GraphData& graph, Expr value, std::size_t views = 2 * kMostViews) {
  const Node* const node = value.producer();
  if (node == nullptr) return graph.inputs[graph.values[value.id()].input].port.spec.strides;
  if (node->op->kind == OpKind::view && views > 0) {
    const Strides inner = likely_strides(graph, value[0], views - 1);
    if (const auto layout =
            node->op->view(value[0].shape(), inner, value.shape(), node->attributes))
      return layout->strides;
  }
  return dense_strides(value.shape());
}

class Sinker {
 public:
  Sinker(GraphData& graph, Expr root, ViewChain leader)
      : graph_(graph), root_(root), leader_(std::move(leader)) {}

  /// Empty if an operand would have to be copied.
  Value sunk() {
    Node node = *root_.producer();
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<Value> operand = in_shape_of_base(root_[i]);
      if (!operand) return {};
      node.inputs[i] = Access::id(*operand);
    }
    node.outputs.clear();
    const ValueId added =
        graph_.add(std::move(node), {{root_.dtype(), leader_.base.shape()}}).outputs[0];
    Value result = Access::value(Access::graph(root_.value()), added);
    for (auto view = leader_.views.rbegin(); view != leader_.views.rend(); ++view) {
      const Node original = *view->producer();
      result = apply_one(original.op->name, {result}, original.attributes);
    }
    return result;
  }

 private:
  /// Maps the strides of a tensor of the root's shape through the inverses of the leader's views.
  [[nodiscard]] std::optional<Strides> strides_at_base(Strides strides) const {
    for (const Expr view : leader_.views) {
      const Node inverse = inverse_of_view(*view.producer(), view[0].shape());
      const auto layout =
          inverse.op->view(view.shape(), strides, view[0].shape(), inverse.attributes);
      if (!layout) return std::nullopt;
      strides = layout->strides;
    }
    return strides;
  }

  /// Whether undoing the leader's views gives back the base of `chain` itself.
  [[nodiscard]] bool cancels(const ViewChain& chain) const {
    const auto is_same = [](Expr a, Expr b) {
      const Node& first = *a.producer();
      const Node& second = *b.producer();
      return first.op == second.op && a[0].shape() == b[0].shape() &&
             std::ranges::equal(first.attributes, second.attributes);
    };
    return std::ranges::equal(chain.views, leader_.views, is_same);
  }

  [[nodiscard]] std::optional<Value> in_shape_of_base(Expr operand) const {
    if (operand.shape().empty() && !root_.shape().empty()) return operand.value();
    if (const ViewChain chain(operand); cancels(chain)) return chain.base.value();
    const auto spread =
        op_named("broadcast")
            .view(operand.shape(), likely_strides(graph_, operand), root_.shape(), {});
    if (!strides_at_base(spread->strides)) return std::nullopt;
    Value result = broadcast(operand.value(), root_.shape());
    for (const Expr view : leader_.views) {
      const Node inverse = inverse_of_view(*view.producer(), view[0].shape());
      result = apply_one(inverse.op->name, {result}, inverse.attributes);
    }
    return result;
  }

  GraphData& graph_;
  Expr root_;
  ViewChain leader_;
};

}  // namespace

int sink_views(Rewriter& rewriter) {
  return rewriter.sweep([&](Expr root) -> Value {
    const Node& node = *root.producer();
    if (node.op->kind != OpKind::pointwise || root.is("copy")) return {};
    // The op can only fuse with the producer of its last-computed full-size operand: the leader.
    std::optional<ViewChain> leader;
    const auto& values = rewriter.graph.values;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (values[node.inputs[i]].type.shape != values[root.id()].type.shape) continue;
      ViewChain chain(root[i]);
      const Node* const producer = chain.base.producer();
      if (producer != nullptr && producer->op->computes() &&
          (!leader || chain.base.position() > leader->base.position()))
        leader = std::move(chain);
    }
    if (!leader || leader->views.empty() || !leader->base.producer()->op->takes_epilogue) return {};
    return Sinker(rewriter.graph, root, *leader).sunk();
  });
}

}  // namespace kbay::detail
