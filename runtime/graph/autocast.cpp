// Autocast: rebuilds the nodes that some results depend on in mixed precision. The original nodes
// are left unused.
#include "graph/autocast.hpp"

#include <algorithm>
#include <kbay/ops.hpp>

#include "base/access.hpp"
#include "base/dtype.hpp"

namespace kbay::detail {
namespace {

constexpr double kLargestHalf = 65504;
constexpr int kMostViews = 8;  // between a weight and its use; keeps the recursion shallow

/// The values that reach an exponential through only pointwise ops and views. Masks are applied
/// there, and in f16 a fill value such as -1e9 would become -inf, and a fully masked row NaN.
std::unordered_set<ValueId> logits_among(const GraphData& graph, const std::vector<NodeId>& nodes) {
  std::unordered_set<ValueId> logits;
  for (auto id = nodes.rbegin(); id != nodes.rend(); ++id) {
    const Node& node = graph.nodes[*id];
    const std::string_view op = node.op->name;
    if (op == "softmax" || op == "log_softmax" || op == "cross_entropy" || op == "exp") {
      logits.insert(node.inputs[0]);
    } else if (op == "attention" && node.attributes.get<bool>("mask")) {
      logits.insert(node.inputs[3]);
    } else if (node.op->kind != OpKind::compute && logits.contains(node.outputs[0])) {
      logits.insert(node.inputs.begin(), node.inputs.end());
    }
  }
  return logits;
}

class Rewriter {
 public:
  Rewriter(std::shared_ptr<GraphData> graph, const std::vector<NodeId>& nodes, DType low,
           const LowCopy& low_copy)
      : graph_(std::move(graph)),
        logits_(logits_among(*graph_, nodes)),
        usual_(low),
        low_copy_(low_copy) {}

  void rewrite(const Node& node) {
    const MarkScope scope(*graph_, node.marks);
    low_ = node.marks.precision.value_or(usual_);
    const std::vector<Value> inputs = inputs_for(node);
    if (std::ranges::equal(inputs, node.inputs, {}, Access::id)) return;
    const std::vector<Value> outputs = apply(graph_, *node.op, inputs, node.attributes);
    for (std::size_t i = 0; i < outputs.size(); ++i) replaced_[node.outputs[i]] = outputs[i];
  }

  [[nodiscard]] Value restored(ValueId id) const { return cast(current(id), original_type(id)); }

 private:
  [[nodiscard]] DType original_type(ValueId id) const { return graph_->values[id].type.dtype; }

  [[nodiscard]] Value current(ValueId id) const {
    const auto found = replaced_.find(id);
    return found == replaced_.end() ? Access::value(graph_, id) : found->second;
  }

  [[nodiscard]] bool was_lowered(ValueId id) const {
    return current(id).dtype() != original_type(id);
  }

  /// Whether it is a widened copy of a value that already has the low dtype.
  [[nodiscard]] bool is_widened(ValueId id) const {
    const Node* const widening = producer_of(Access::value(graph_, id), "cast");
    return widening != nullptr && original_type(widening->inputs[0]) == low_;
  }

  /// Whether it is an input of the graph, or a view of one.
  [[nodiscard]] bool is_given(ValueId id, bool or_widened = false) const {
    for (int hop = 0; hop < kMostViews; ++hop) {
      const NodeId producer = graph_->values[id].producer;
      if (producer == kNone || (or_widened && is_widened(id))) return true;
      if (graph_->nodes[producer].op->kind != OpKind::view) break;
      id = graph_->nodes[producer].inputs[0];
    }
    return false;
  }

  // A weight is cast before any views of it, so that all the views share one copy.
  Value lowered(ValueId id) {
    if (current(id).dtype() == low_ || original_type(id) != DType::f32) return current(id);
    if (const auto found = lowered_.find({id, low_}); found != lowered_.end()) return found->second;
    const NodeId producer = graph_->values[id].producer;
    Value value;
    if (producer == kNone) {
      value = low_copy_(current(id), low_);
    } else if (is_widened(id)) {
      value = restored(graph_->nodes[producer].inputs[0]);
    } else if (is_given(id, true)) {
      const Node view = graph_->nodes[producer];
      value = apply(graph_, *view.op, {lowered(view.inputs[0])}, view.attributes)[0];
    } else {
      value = cast(current(id), low_);
    }
    return lowered_[{id, low_}] = value;
  }

  /// Whether this input of an add is a bias for the other input, a low-precision matmul or
  /// convolution. Only a vector that is a graph input counts: anything computed or with a second
  /// axis may be a mask.
  [[nodiscard]] bool is_bias(const Node& node, std::size_t input) const {
    if (node.op->name != "add") return false;
    const ValueId product = node.inputs[1 - input];
    const Shape& shape = graph_->values[node.inputs[input]].type.shape;
    return was_lowered(product) &&
           graph_->nodes[graph_->values[product].producer].op->autocast == Autocast::low &&
           !shape.empty() && shape != graph_->values[product].type.shape &&
           std::ranges::count(shape, 1) + 1 >= std::ssize(shape) && is_given(node.inputs[input]);
  }

  /// Such a product reads the blocks directly. In a low dtype it would decode them in every run.
  [[nodiscard]] bool has_quantized_weights(const Node& node) const {
    if (node.op->name != "matmul") return false;
    NodeId producer = graph_->values[node.inputs[1]].producer;
    if (producer != kNone && graph_->nodes[producer].op->kind == OpKind::view)
      producer = graph_->values[graph_->nodes[producer].inputs[0]].producer;
    return producer != kNone && graph_->nodes[producer].op->block_format != BlockFormat::none;
  }

  [[nodiscard]] Autocast policy_of(const Node& node) const {
    const auto overflows = [&](ValueId id) {
      const double number = std::abs(number_in(Access::value(graph_, id)).value_or(0));
      return std::isfinite(number) && number > kLargestHalf;
    };
    const bool makes_logits =
        node.op->kind == OpKind::pointwise && logits_.contains(node.outputs[0]);
    return node.marks.keeps_precision || low_ == DType::f32 || makes_logits ||
                   has_quantized_weights(node) || std::ranges::any_of(node.inputs, overflows)
               ? Autocast::original
               : node.op->autocast;
  }

  std::vector<Value> inputs_for(const Node& node) {
    const Autocast policy = policy_of(node);
    const bool is_low = policy == Autocast::low && original_type(node.inputs[0]) == DType::f32;
    std::vector<Value> inputs;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      if (policy == Autocast::follows) {
        inputs.push_back(is_bias(node, i) ? lowered(id) : current(id));
      } else {
        inputs.push_back(is_low && i < node.op->max_inputs ? lowered(id) : restored(id));
      }
    }
    return inputs;
  }

  std::shared_ptr<GraphData> graph_;
  std::unordered_set<ValueId> logits_;
  DType usual_;
  DType low_ = usual_;  // the low dtype for the current node
  const LowCopy& low_copy_;
  std::unordered_map<ValueId, Value> replaced_;
  std::map<std::pair<ValueId, DType>, Value> lowered_;
};

}  // namespace

std::vector<Value> autocast(const std::vector<Value>& results, DType low, const LowCopy& low_copy) {
  const std::shared_ptr<GraphData>& graph = Access::graph(results[0]);
  std::vector<ValueId> ids;
  for (const Value& result : results) ids.push_back(Access::id(result));
  // State must be written only once, so the nodes that lead to an overwrite are not rebuilt.
  const auto is_rewritten = [&](ValueId id) {
    return graph->nodes[graph->values[id].producer].op->kind != OpKind::overwrite;
  };
  const std::vector<NodeId> nodes = graph->ancestors(ids, is_rewritten);
  Rewriter rewriter(graph, nodes, low, low_copy);
  for (const NodeId id : nodes) rewriter.rewrite(Node(graph->nodes[id]));
  std::vector<Value> rewritten;
  for (const ValueId id : ids) rewritten.push_back(rewriter.restored(id));
  return rewritten;
}

}  // namespace kbay::detail
