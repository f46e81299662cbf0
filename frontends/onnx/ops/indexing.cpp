// Gathers and scatters. ONNX counts a negative index from the end.
#include "node.hpp"
#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

/// The second input, with `sizes` added to its negative elements.
Value wrapped_index(const Node& node, const Value& sizes, bool flattens = false) {
  Value index = cast(flattens ? flattened(node[1]) : node[1], DType::i64);
  if (node.is_known(1) &&
      std::ranges::all_of(node.integers(1), [](std::int64_t i) { return i >= 0; }))
    return index;
  return where(index < 0, index + sizes, index);
}

Results gather_slices(Node& node) {
  const std::int64_t axis = node.axis(0);
  const std::int64_t size = node.shape()[axis];
  const Shape shape = joined(joined(sub_shape(node.shape(), 0, axis), node.shape(1)),
                             sub_shape(node.shape(), axis + 1));
  if (node.is_known(1) && product(node.shape(1)) > 0) {
    const Shape index = node.integers(1);
    if (const auto [low, high] = std::ranges::minmax(index); low < -size || high >= size)
      refuse("the index {} is out of range for a size of {}", low < -size ? low : high, size);
    // Neighbouring slices, such as the positions of a sequence, are a view.
    const std::int64_t first = index[0] < 0 ? index[0] + size : index[0];
    if (index.size() == 1 || index == axis_range(first, first + std::ssize(index)))
      return reshape(
          cast(slice(node.stored(0), axis, first, first + std::ssize(index)), node.dtype()), shape);
  }
  return reshape(
      cast(index_select(node.stored(0), wrapped_index(node, size, true), axis), node.dtype()),
      shape);
}

Results gather_elements(Node& node) {
  const std::int64_t axis = node.axis(0);
  return gather(node[0], wrapped_index(node, node.shape()[axis]), axis);
}

std::string reduction_of(const Node& node) {
  return node.choice("reduction", {"none", "add", "mul", "max", "min"});
}

Results scatter_elements(Node& node) {
  const std::int64_t axis = node.axis(0);
  const Value index = wrapped_index(node, node.shape()[axis]);
  if (reduction_of(node) == "none") return scatter(node[0], index, node[2], axis);
  Values coordinates;
  for (std::int64_t other = 0; other < node.rank(); ++other) {
    const Value places = along_axis(node.positions(node.shape(1).at(other)), other, node.rank());
    coordinates.push_back(
        unsqueeze(flattened(other == axis ? index : broadcast(places, node.shape(1))), 1));
  }
  return scatter_nd(node[0], concat(coordinates, 1), flattened(node[2]), reduction_of(node));
}

Value wrapped_coordinates(const Node& node, std::int64_t first_axis) {
  const std::int64_t depth = node.shape(1).at(node.rank(1) - 1);
  return wrapped_index(
      node, node.constant(
                Tensor::from(sub_shape(node.shape(), first_axis, first_axis + depth), {depth})));
}

Results gather_coordinates(Node& node) {
  const std::int64_t batch_dims = node.size("batch_dims", 0, 0);
  return gather_nd(node[0], wrapped_coordinates(node, batch_dims), batch_dims);
}

Results reverse_sequence(Node& node) {
  const std::int64_t time_axis = normalized_axis(node.integer("time_axis", 0), node.rank());
  const Value times = along_axis(node.positions(node.shape()[time_axis]), time_axis, node.rank());
  const Value lengths =
      along_axis(node[1], normalized_axis(node.integer("batch_axis", 1), node.rank()), node.rank());
  return gather(node[0],
                broadcast(where(times < lengths, lengths - 1 - times, times), node.shape()),
                time_axis);
}

Results tensor_scatter(Node& node) {
  const std::int64_t axis = node.axis(-2);
  Value places = node.positions(node.shape(1).at(axis));
  if (node.given(2)) places = unsqueeze(node[2], 1) + places;
  if (node.choice("mode", {"linear", "circular"}) == "circular")
    places = remainder(places, node.shape()[axis]);
  return index_copy(node[0], places, node[1], axis);
}

}  // namespace

Ops indexing_ops() {
  return {{"Gather", 2, "axis", gather_slices, kAnyInteger},
          {"GatherElements", 2, "axis", gather_elements, kAnyInteger},
          {"GatherND", 2, "batch_dims", gather_coordinates, kAnyInteger},
          {"ReverseSequence", 2, "batch_axis time_axis", reverse_sequence, kAnyInteger},
          {"Scatter", 3, "axis", scatter_elements},
          {"ScatterElements", 3, "axis reduction", scatter_elements},
          {"ScatterND", 3, "reduction",
           [](Node& node) {
             return scatter_nd(node[0], wrapped_coordinates(node, 0), node[2], reduction_of(node));
           }},
          {"TensorScatter", 3, "axis mode", tensor_scatter, kAnyInteger}};
}

}  // namespace kbay::onnx
