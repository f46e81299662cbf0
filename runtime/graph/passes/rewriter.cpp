#include "graph/passes/rewriter.hpp"

#include <algorithm>
#include <numeric>

#include "base/access.hpp"
#include "base/dtype.hpp"

namespace kbay::detail {

Value Expr::value() const { return Access::value(rewriter_->result.graph, id_); }
DType Expr::dtype() const { return rewriter_->graph.values[id_].type.dtype; }
Shape Expr::shape() const { return rewriter_->graph.values[id_].type.shape; }
int Expr::uses() const { return rewriter_->uses_[id_]; }
NodeId Expr::position() const { return rewriter_->graph.values[id_].producer; }

const Node* Expr::producer() const {
  return position() == kNone ? nullptr : &rewriter_->graph.nodes[position()];
}

std::optional<double> Expr::number() const {
  constexpr int kMostViews = 4;
  Expr inner = *this;
  for (int hop = 0; hop < kMostViews && (inner.is("broadcast") || inner.is("reshape")); ++hop)
    inner = inner[0];
  if (!inner.is("constant")) return std::nullopt;
  return visit_dtype(dtype(), [number = *number_in(inner.value())]<class T>(T) {
    return convert<double>(convert<T>(number));
  });
}

// A node counts as a use of its operands only while its own result is used.
void Rewriter::add_uses(ValueId value, int count) {
  for (std::vector<std::pair<ValueId, int>> pending{{value, count}}; !pending.empty();) {
    const auto [next, change] = pending.back();
    pending.pop_back();
    const NodeId producer = graph.values[next].producer;
    const auto is_used = [&] {
      return producer != kNone && std::ranges::any_of(graph.nodes[producer].outputs,
                                                      [&](ValueId id) { return uses_[id] > 0; });
    };
    const bool was_used = is_used();
    uses_[next] += change;
    if (was_used == is_used()) continue;
    for (const ValueId input : graph.nodes[producer].inputs)
      pending.emplace_back(input, was_used ? -1 : 1);
  }
}

int Rewriter::sweep(const Rule& rule) {
  const std::vector<bool> live = graph.live_nodes();
  std::vector<Node>& old = previous_nodes_;
  old.swap(graph.nodes);
  graph.nodes.clear();
  graph.nodes.reserve(old.size() + old.size() / 4);
  uses_.assign(graph.values.size(), 0);
  for (std::size_t id = 0; id < old.size(); ++id) {
    for (const ValueId input : old[id].inputs) uses_[input] += live[id] ? 1 : 0;
    // These run even if nothing reads them.
    if (old[id].op->kind == OpKind::overwrite || old[id].op->is_collective)
      ++uses_[old[id].outputs[0]];
  }
  for (const GraphPort& output : graph.outputs) ++uses_[output.value];
  std::vector<ValueId> replacement(graph.values.size());
  std::iota(replacement.begin(), replacement.end(), 0);

  int count = 0;
  for (std::size_t id = 0; id < old.size(); ++id) {
    if (!live[id]) continue;
    const auto position = static_cast<NodeId>(graph.nodes.size());
    Node& node = graph.nodes.emplace_back(std::move(old[id]));
    for (ValueId& input : node.inputs) input = replacement[input];
    for (const ValueId output : node.outputs) graph.values[output].producer = position;
    graph.current_line = node.line;
    graph.marks = node.marks;

    const ValueId root = node.outputs[0];
    const bool is_alias =
        node.op->name == "reshape" && graph.values[node.inputs[0]].type == graph.values[root].type;
    const ValueId found = is_alias ? node.inputs[0] : Access::id(rule({*this, root}));
    uses_.resize(graph.values.size());
    if (found < 0 || found == root || graph.values[found].type != graph.values[root].type) continue;
    count += graph.nodes[position].op->computes() ? 1 : 0;  // views and literals cost nothing
    const std::vector<ValueId>& outputs = graph.nodes[position].outputs;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      replacement[outputs[i]] =
          i == 0 ? found : graph.nodes[graph.values[found].producer].outputs[i];
      add_uses(replacement[outputs[i]], uses_[outputs[i]]);
      add_uses(outputs[i], -uses_[outputs[i]]);
    }
  }
  for (GraphPort& output : graph.outputs) output.value = replacement[output.value];
  return count;
}

}  // namespace kbay::detail
