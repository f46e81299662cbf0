// keep_attention_statistics: the gradient of attention gets the forward result and each row's
// log-sum-exp, and so does not run the forward pass again. Only where the backend has both ops.
#include "graph/passes/rewriter.hpp"

namespace kbay::detail {
namespace {

/// A key that is equal for an attention and for its gradient, which reads through barriers.
std::string key_of(const GraphData& graph, const Node& node) {
  constexpr int kMostBarriers = 4;
  Node call{nullptr, {node.inputs.end() - 3, node.inputs.end()}, {}, node.attributes};
  for (ValueId& input : call.inputs) {
    for (int hop = 0; hop < kMostBarriers; ++hop) {
      const NodeId producer = graph.values[input].producer;
      if (producer == kNone || graph.nodes[producer].op->name != "barrier") break;
      input = graph.nodes[producer].inputs[0];
    }
  }
  std::string key;
  append_call_key(key, call);
  return key;
}

/// Maps the first result of each gradient to that of its attention, and the latter to itself.
std::unordered_map<ValueId, ValueId> find_pairs(const GraphData& graph) {
  std::unordered_map<std::string, ValueId> forward;
  std::unordered_map<ValueId, ValueId> pairs;
  for (const Node& node : graph.nodes) {
    if ((node.op->name != "attention" && node.op->name != "attention_grad") ||
        node.attributes.get<bool>("mask") || node.attributes.get<bool>("length"))
      continue;
    const std::string key = key_of(graph, node);
    if (node.op->name == "attention") {
      forward[key] = node.outputs[0];
    } else if (const auto found = forward.find(key); found != forward.end()) {
      pairs[node.outputs[0]] = pairs[found->second] = found->second;
    }
  }
  return pairs;
}

}  // namespace

int keep_attention_statistics(Rewriter& rewriter) {
  const std::unordered_map<ValueId, ValueId> pairs = find_pairs(rewriter.graph);
  if (pairs.empty()) return 0;
  std::unordered_map<ValueId, std::vector<Value>> kept;
  return rewriter.sweep([&](Expr root) -> Value {
    const auto pair = pairs.find(root.id());
    if (pair == pairs.end()) return {};
    const Attributes attributes = root.producer()->attributes;
    const auto gradient = [&](const Value& dy, std::size_t q, const std::vector<Value>& saved) {
      return apply_one(
          "attention_grad_from_lse",
          {dy, root[q].value(), root[q + 1].value(), root[q + 2].value(), saved[0], saved[1]},
          attributes);
    };
    if (root.is("attention_grad"))
      return kept.contains(pair->second) ? gradient(root[0].value(), 1, kept[pair->second])
                                         : Value();
    const std::vector<Value> results = apply_all(
        "attention_with_lse", {root[0].value(), root[1].value(), root[2].value()}, attributes);
    if (!rewriter.is_offered(results[0]) || !rewriter.is_offered(gradient(results[0], 0, results)))
      return {};
    return (kept[root.id()] = results)[0];
  });
}

}  // namespace kbay::detail
