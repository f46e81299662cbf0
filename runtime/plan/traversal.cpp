#include "plan/traversal.hpp"

#include <algorithm>
#include <queue>
#include <set>

namespace kbay::detail {
namespace {

// These bounds keep planning linear in the size of the graph.
constexpr std::size_t kMaxNeighbours = 48;
constexpr std::ptrdiff_t kMaxHeavyNeighbours = 4;
constexpr std::ptrdiff_t kMaxReductions = 6;  // beside those, with `spans_rows`
constexpr std::size_t kMaxConsumersSeen = 64;
constexpr int kMaxHops = 12;

/// The other nodes that have to read old state before `node` may overwrite it.
std::vector<NodeId> earlier_readers(const WorkGraph& graph, NodeId node) {
  std::vector<NodeId> readers;
  for (const ValueId output : graph.nodes[node].outputs) {
    if (graph.state_of(output) == kNone) continue;
    for (const NodeId reader : graph.pending_readers(graph.state_of(output))) {
      if (reader != node) readers.push_back(reader);
    }
  }
  return readers;
}

/// Finds a node that is ready to run among the ancestors of a value not yet computed; or kNone.
NodeId runnable_ancestor(const WorkGraph& graph, ValueId value) {
  for (int hop = 0; hop < kMaxHops; ++hop) {
    const NodeId producer = graph.values[value].producer;
    const std::vector<ValueId>& inputs = graph.nodes[producer].inputs;
    const auto missing = std::find_if(inputs.begin(), inputs.end(),
                                      [&](ValueId input) { return !graph.values[input].place; });
    if (missing == inputs.end()) return producer;
    value = *missing;
  }
  return kNone;
}

class Neighbourhood {
 public:
  Neighbourhood(const WorkGraph& graph, NodeId anchor, bool spans_rows)
      : graph_(graph), members_{anchor}, spans_rows_(spans_rows) {}

  std::vector<NodeId> grow() {
    for (std::size_t next = 0; next < members_.size() && members_.size() < kMaxNeighbours; ++next) {
      const WorkNode& node = graph_.nodes[members_[next]];
      for (const ValueId output : node.outputs) add_consumers(output, [](NodeId) { return true; });
      // The gradient of a norm's bias is a sum of the same dy.
      if (spans_rows_ && node.op->name.ends_with("norm_grad"))
        add_consumers(node.inputs[0], [&](NodeId id) { return is_sum_or_cast(id); });
    }
    return members_;
  }

 private:
  [[nodiscard]] bool holds(NodeId node) const {
    return std::find(members_.begin(), members_.end(), node) != members_.end();
  }
  [[nodiscard]] bool is_sum_or_cast(NodeId node) const {
    return graph_.nodes[node].op->name == "sum" || graph_.nodes[node].op->name == "cast";
  }

  enum class Weight { light, reduction, heavy };
  [[nodiscard]] Weight weight_of(NodeId id) const {
    const WorkNode& node = graph_.nodes[id];
    if (node.op->kind != OpKind::compute) return Weight::light;
    return spans_rows_ && node.attributes.find("keepdims") != nullptr ? Weight::reduction
                                                                      : Weight::heavy;
  }

  /// Whether the node spreads a member's result along the axes that a reduction has removed.
  [[nodiscard]] bool spreads_statistic(const WorkNode& node) const {
    if (!spans_rows_ || node.op->name != "broadcast") return false;
    const WorkValue& statistic = graph_.values[node.inputs[0]];
    return statistic.type.shape.size() == graph_.values[node.outputs[0]].type.shape.size() &&
           holds(statistic.producer) && std::ranges::any_of(members_, [&](NodeId id) {
             return weight_of(id) == Weight::reduction;
           });
  }

  template <class Wanted>
  void add_consumers(ValueId value, Wanted is_wanted) {
    const std::vector<NodeId>& consumers = graph_.values[value].consumers;
    for (std::size_t i = 0; i < std::min(consumers.size(), kMaxConsumersSeen); ++i) {
      const std::size_t before = members_.size();
      if (is_wanted(consumers[i]) && !add(consumers[i], 0)) members_.resize(before);
    }
  }

  bool add(NodeId id, std::size_t depth) {
    if (holds(id)) return true;
    const WorkNode& node = graph_.nodes[id];
    if (node.done || (node.op->kind == OpKind::view && !spreads_statistic(node)) ||
        node.op->is_collective || members_.size() + depth >= kMaxNeighbours ||
        node.inputs.size() > kMaxNeighbours || graph_.has_no_elements(id)) {
      return false;
    }
    for (const ValueId input : node.inputs) {
      if (!graph_.values[input].place && !add(graph_.values[input].producer, depth + 1))
        return false;
    }
    const Weight weight = weight_of(id);
    const auto is_alike = [&](NodeId member) { return weight_of(member) == weight; };
    if (weight != Weight::light &&
        std::ranges::count_if(members_, is_alike) >=
            (weight == Weight::heavy ? kMaxHeavyNeighbours : kMaxReductions))
      return false;
    const std::vector<NodeId> readers = earlier_readers(graph_, id);
    if (!std::all_of(readers.begin(), readers.end(), [&](NodeId reader) { return holds(reader); }))
      return false;
    members_.push_back(id);
    return true;
  }

  const WorkGraph& graph_;
  std::vector<NodeId> members_;
  bool spans_rows_;
};

}  // namespace

std::vector<NodeId> planning_order(const WorkGraph& graph) {
  const auto count = static_cast<NodeId>(graph.nodes.size());
  std::vector<int> missing_inputs(count);
  std::vector<int> missing_readers(count);
  std::unordered_map<NodeId, std::vector<NodeId>> writers_after;
  std::unordered_map<NodeId, NodeId> next_collective;
  for (NodeId id = 0, last_collective = kNone; id < count; ++id) {
    if (graph.nodes[id].op->is_collective) {
      if (last_collective != kNone) ++missing_inputs[next_collective[last_collective] = id];
      last_collective = id;
    }
    for (const ValueId output : graph.nodes[id].outputs) {
      for (const NodeId consumer : graph.values[output].consumers) ++missing_inputs[consumer];
    }
    for (const NodeId reader : earlier_readers(graph, id)) {
      writers_after[reader].push_back(id);
      ++missing_readers[id];
    }
  }

  std::priority_queue<NodeId, std::vector<NodeId>, std::greater<>> ready;
  std::set<NodeId> held_back;
  const auto release = [&](NodeId id) {
    missing_readers[id] > 0 ? void(held_back.insert(id)) : ready.push(id);
  };
  for (NodeId id = 0; id < count; ++id) {
    if (missing_inputs[id] == 0) release(id);
  }
  std::vector<NodeId> order;
  while (!ready.empty() || !held_back.empty()) {
    // A reader of the old state depends on this writer, so the result must go through a temporary.
    if (ready.empty()) ready.push(held_back.extract(held_back.begin()).value());
    const NodeId id = order.emplace_back(ready.top());
    ready.pop();
    for (const ValueId output : graph.nodes[id].outputs) {
      for (const NodeId consumer : graph.values[output].consumers) {
        if (--missing_inputs[consumer] == 0) release(consumer);
      }
    }
    if (next_collective.contains(id) && --missing_inputs[next_collective[id]] == 0)
      release(next_collective[id]);
    if (!writers_after.contains(id)) continue;
    for (const NodeId writer : writers_after[id]) {
      if (--missing_readers[writer] == 0 && held_back.erase(writer) > 0) ready.push(writer);
    }
  }
  return order;
}

NodeId blocking_side_node(const WorkGraph& graph, NodeId anchor) {
  if (graph.nodes[anchor].op->kind != OpKind::compute) return kNone;
  ValueId result = graph.nodes[anchor].outputs[0];
  for (int hop = 0; hop < kMaxHops && !graph.values[result].consumers.empty(); ++hop) {
    const WorkNode& consumer = graph.nodes[graph.values[result].consumers.front()];
    if (consumer.op->kind != OpKind::pointwise) break;
    for (const ValueId input : consumer.inputs) {
      const WorkValue& operand = graph.values[input];
      if (operand.place || graph.nodes[operand.producer].op->kind != OpKind::view) continue;
      const NodeId side = runnable_ancestor(graph, input);
      if (side != kNone && graph.nodes[side].op->kind == OpKind::pointwise &&
          earlier_readers(graph, side).empty()) {
        return side;
      }
    }
    result = consumer.outputs[0];
  }
  return kNone;
}

std::vector<NodeId> neighbourhood_of(const WorkGraph& graph, NodeId anchor, bool spans_rows) {
  if (graph.nodes[anchor].op->is_collective) return {anchor};
  return Neighbourhood(graph, anchor, spans_rows).grow();
}

}  // namespace kbay::detail
