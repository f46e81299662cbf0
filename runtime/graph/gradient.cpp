#include "graph/gradient.hpp"

#include <algorithm>
#include <kbay/ops.hpp>

#include "base/access.hpp"
#include "base/dtype.hpp"

namespace kbay::detail {
namespace {

Value fitted(Value gradient, const Type& type) {
  const Shape given = gradient.shape();
  if (given == type.shape) return cast(gradient, type.dtype);
  const std::size_t added = given.size() - type.shape.size();
  Axes axes;
  for (std::size_t axis = 0; axis < given.size(); ++axis) {
    if (axis < added || given[axis] != type.shape[axis - added])
      axes.push_back(static_cast<std::int64_t>(axis));
  }
  if (!is_half(type.dtype)) gradient = widened(gradient);
  gradient = cast(sum(gradient, axes), type.dtype);
  return gradient.shape() == type.shape ? gradient : reshape(gradient, type.shape);
}

class Differentiation {
 public:
  Differentiation(const Values& results, const Values& sources)
      : graph_(Access::graph(results[0])) {
    ValueId earliest = INT32_MAX;
    for (const Value& source : sources) {
      earliest = std::min(earliest, Access::id(source));
      varying_.insert(Access::id(source));
    }
    std::vector<ValueId> ends;
    for (const Value& result : results) ends.push_back(Access::id(result));
    for (const NodeId id :
         graph_->ancestors(ends, [&](ValueId value) { return value > earliest; })) {
      const Node& node = graph_->nodes[id];
      if (std::ranges::none_of(node.inputs, [&](ValueId in) { return varying_.contains(in); }))
        continue;
      path_.push_back(id);
      for (const ValueId output : node.outputs) {
        if (is_float(graph_->values[output].type.dtype)) varying_.insert(output);
      }
    }
  }

  void add(ValueId id, const Value& gradient) {
    if (!Access::graph(gradient) || !varying_.contains(id)) return;
    const Type type = graph_->values[id].type;
    parts_[id].push_back(fitted(gradient, type));
  }

  void run() {
    for (auto id = path_.rbegin(); id != path_.rend(); ++id) {
      const Node node = graph_->nodes[*id];  // a copy, because adding nodes may reallocate
      Values seeds;
      for (const ValueId output : node.outputs) seeds.push_back(gradient_of(output));
      if (std::ranges::none_of(seeds, [](const Value& dy) { return !!Access::graph(dy); }))
        continue;
      Backward backward{graph_,
                        node,
                        seeds[0],
                        {},
                        [&](ValueId value) {
                          return saved(value, node.marks.recomputed); },
                        seeds};
      for (const ValueId input : node.inputs) backward.needs.push_back(varying_.contains(input));
      const Values gradients =
          node.op->gradient != nullptr ? node.op->gradient(backward) : through_parts(backward);
      for (std::size_t i = 0; i < gradients.size(); ++i) add(node.inputs[i], gradients[i]);
    }
  }

  Value gradient_of(ValueId id) {
    const auto found = parts_.find(id);
    if (found == parts_.end()) return {};
    found->second = {total_of(found->second)};
    return found->second[0];
  }

 private:
  static Values through_parts(const Backward& backward) {
    const OpDef& op = *backward.node.op;
    if (op.decompose == nullptr) refuse("grad: ", op.name, " has no gradient");
    Values inputs = backward.inputs();
    // Give each operand its own node, since the same value may be passed more than once.
    for (Value& input : inputs) input = barrier(input);
    return pull_back(op.decompose(inputs, backward.node.attributes), backward.seeds, inputs);
  }

  /// A forward value for the backward pass of a node in the recomputation group `group`.
  Value saved(ValueId id, int group) {
    const NodeId producer = graph_->values[id].producer;
    Value value = Access::value(graph_, id);
    if (producer == kNone || graph_->nodes[producer].op->kind == OpKind::literal) return value;
    return barrier(is_in(id, group) ? Access::value(graph_, recomputed(id, group)) : value);
  }

  Value behind_barrier(ValueId id) {
    const Value value = Access::value(graph_, id);
    return graph_->values[id].input == kNone ? saved(id, 0) : barrier(value);
  }

  [[nodiscard]] bool is_in(ValueId id, int group) const {
    const NodeId producer = graph_->values[id].producer;
    if (group == 0 || producer == kNone) return false;
    const Node& node = graph_->nodes[producer];
    return node.marks.recomputed == group && node.op->kind != OpKind::literal &&
           node.op->kind != OpKind::overwrite;
  }

  ValueId recomputed(ValueId wanted, int group) {
    const auto is_missing = [&](ValueId id) { return is_in(id, group) && !copies_.contains(id); };
    for (const NodeId id : graph_->ancestors({wanted}, is_missing)) {
      Node node = graph_->nodes[id];
      const std::vector<ValueId> originals = std::exchange(node.outputs, {});
      std::vector<Type> types;
      for (const ValueId output : originals) types.push_back(graph_->values[output].type);
      // The barriers keep the copy from being merged with the original.
      for (ValueId& input : node.inputs)
        input = is_in(input, group) ? copies_.at(input) : Access::id(behind_barrier(input));
      node.marks.recomputed = 0;
      const Node& copy = graph_->add(std::move(node), std::move(types));
      for (std::size_t i = 0; i < originals.size(); ++i) copies_[originals[i]] = copy.outputs[i];
    }
    return copies_.at(wanted);
  }

  std::shared_ptr<GraphData> graph_;
  std::unordered_set<ValueId> varying_;
  std::vector<NodeId> path_;
  std::unordered_map<ValueId, Values> parts_;
  std::unordered_map<ValueId, ValueId> copies_;
};

/// If the parts are zero-padded pieces that together tile one axis, returns their sum as a concat;
/// otherwise nullopt.
std::optional<Value> joined_pads(const Values& parts) {
  const Shape whole = parts[0].shape();
  std::map<Shape, Value> pieces;
  for (const Value& part : parts) {
    const Node* node = producer_of(part, "pad");
    if (node == nullptr || !pieces
                                .emplace(node->attributes.get<Shape>("before"),
                                         Access::value(Access::graph(part), node->inputs[0]))
                                .second)
      return std::nullopt;
  }
  const Shape first = pieces.begin()->second.shape();
  const auto axis = std::ranges::mismatch(first, whole).in1 - first.begin();
  if (axis == std::ssize(whole)) return std::nullopt;
  Shape corner(whole.size(), 0);
  Values ordered;
  for (const auto& [before, piece] : pieces) {
    Shape expected = whole;
    expected[axis] = piece.shape()[axis];
    if (before != corner || piece.shape() != expected) return std::nullopt;
    corner[axis] += expected[axis];
    ordered.push_back(piece);
  }
  return corner[axis] == whole[axis] ? std::optional(concat(ordered, axis)) : std::nullopt;
}

Value added(const Value& total, const Value& part) {
  const Node* scatter = producer_of(part, "index_add");
  if (scatter == nullptr) return total + part;
  const auto input = [&](const Node& node, std::size_t index) {
    return Access::value(Access::graph(part), node.inputs[index]);
  };
  const Node* spread = producer_of(input(*scatter, 0), "broadcast");
  if (spread == nullptr || number_in(input(*spread, 0)) != 0.0) return total + part;
  return index_add(total, input(*scatter, 1), input(*scatter, 2),
                   scatter->attributes.get<std::int64_t>("axis"));
}

}  // namespace

Values Backward::inputs() const {
  Values all;
  for (const ValueId input : node.inputs) all.push_back(saved(input));
  return all;
}

bool is_tensor(const Value& value) { return Access::graph(value) != nullptr; }

Value zeros_like(const Value& sibling, const Shape& shape) {
  return broadcast(literal(Access::graph(sibling), 0.0, sibling.dtype()), shape);
}

Value total_of(const Values& parts) {
  if (parts.size() == 1) return parts[0];
  if (const std::optional<Value> joined = joined_pads(parts)) return *joined;
  Value total = parts[0];
  for (const Value& part : std::span(parts).subspan(1)) total = added(total, part);
  return total;
}

Values pull_back(const Values& results, const Values& seeds, const Values& sources) {
  Differentiation pass(results, sources);
  for (std::size_t i = 0; i < results.size(); ++i) pass.add(Access::id(results[i]), seeds[i]);
  pass.run();
  Values gradients;
  for (const Value& source : sources) gradients.push_back(pass.gradient_of(Access::id(source)));
  return gradients;
}

}  // namespace kbay::detail
