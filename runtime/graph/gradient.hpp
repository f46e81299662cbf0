// Reverse-mode differentiation, which appends the backward pass to the graph.
#pragma once

#include <functional>

#include "graph/graph_data.hpp"

namespace kbay::detail {

using Values = std::vector<Value>;

/// What an op's gradient rule is given. A rule returns one gradient for each input, and may leave
/// out or leave empty those that are not needed. They are then summed over any broadcast axes and
/// cast to their inputs' types.
struct Backward {
  std::shared_ptr<GraphData> graph;
  const Node& node;
  Value dy;
  std::vector<bool> needs;  ///< for each input
  std::function<Value(ValueId)> saved;
  Values seeds{};  ///< for each output, where `dy` is for the first; some may be empty

  [[nodiscard]] Value x(std::size_t input = 0) const { return saved(node.inputs[input]); }
  [[nodiscard]] Value y() const { return saved(node.outputs[0]); }
  [[nodiscard]] Values inputs() const;
  [[nodiscard]] Shape shape(std::size_t input = 0) const {
    return graph->values[node.inputs[input]].type.shape;
  }
  template <class T>
  [[nodiscard]] T attribute(std::string_view name) const {
    return node.attributes.get<T>(name);
  }
};

/// The gradients for `sources`, given those of `results`. One that nothing reaches is empty, and
/// so may a seed be.
Values pull_back(const Values& results, const Values& seeds, const Values& sources);

/// False for an empty Value and for a number.
bool is_tensor(const Value& value);

Value zeros_like(const Value& sibling, const Shape& shape);
/// `sum` of equal shapes, which is quicker for the parts that slices and gathers give back.
Value total_of(const Values& parts);

}  // namespace kbay::detail
