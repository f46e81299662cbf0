// Reverse-mode differentiation, which appends the backward pass to the graph.
#pragma once

#include <functional>

#include "graph/graph_data.hpp"

namespace kbay::detail {

using Values = std::vector<Value>;

/// The argument of an op's gradient rule. A rule returns one gradient per input, and may omit or
/// leave empty those that are not needed. The caller sums them over any broadcast axes and casts
/// them to their inputs' dtypes.
struct Backward {
  std::shared_ptr<GraphData> graph;
  const Node& node;
  Value dy;
  std::vector<bool> needs;  ///< for each input, whether its gradient is needed
  std::function<Value(ValueId)> saved;
  Values seeds{};  ///< the gradient of each output (`dy` is the first); some may be empty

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

/// The vector-Jacobian product: the gradients of `sources`, given `seeds`, those of `results`. A
/// seed may be empty, and a source that no gradient reaches gets an empty Value.
Values pull_back(const Values& results, const Values& seeds, const Values& sources);

/// False for an empty Value and for a number.
bool is_tensor(const Value& value);

Value zeros_like(const Value& sibling, const Shape& shape);
/// Sums gradients of the same shape, with fast paths for those that come from slices and gathers.
Value total_of(const Values& parts);

}  // namespace kbay::detail
