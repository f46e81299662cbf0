// Indexing with a tensor of indices. It expands into index_select, index_copy or index_add on the
// flattened tensor, so every device can run it.
#include <kbay/ops.hpp>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"

namespace kbay::detail {
namespace {

Value flattened(const Value& x) { return reshape(x, {element_count(x.shape())}); }

/// Calls `apply_flat`, and marks the ops that it adds as having already checked indices.
template <class Apply>
Value with_checked_indices(const Value& sibling, Apply apply_flat) {
  GraphData& graph = *Access::graph(sibling);
  Marks marks = graph.marks;
  marks.has_checked_indices = true;
  const MarkScope scope(graph, marks);
  return apply_flat();
}

/// For each element of `index`, its offset in the flattened tensor of `shape`.
Value flat_positions(const Shape& shape, const Value& index, std::int64_t axis) {
  const Strides strides = dense_strides(shape);
  const Shape sizes = index.shape();
  Value positions = strides[axis] == 1 ? index : index * strides[axis];
  for (std::int64_t other = 0; other < std::ssize(shape); ++other) {
    if (other != axis && sizes[other] > 1)
      positions =
          positions + along_axis(iota(index, sizes[other]), other, shape.size()) * strides[other];
  }
  return positions;
}

/// The second operand as i64.
Value index_operand(const Call& call) {
  Call converted = call;
  converted.convert_indices(1, "the index");
  return converted.inputs[1];
}

void require_fitting_index(const Call& call) {
  const Shape x = call.type(0).shape;
  const Shape index = call.type(1).shape;
  const std::int64_t axis = call.own_axis();
  bool fits = index.size() == x.size() && (x[axis] > 0 || element_count(index) == 0);
  for (std::int64_t other = 0; fits && other < std::ssize(x); ++other)
    fits = other == axis || index[other] <= x[other];
  if (!fits)
    call.refuse("shape mismatch: the index is ", index, " and x is ", x,
                ": they need one rank, and ", "the index may be longer only on axis ", axis);
}

Values expand_gather(const Call& call) {
  require_fitting_index(call);
  const std::int64_t axis = call.own_axis();
  const Value index = checked_indices(index_operand(call), call.type(0).shape[axis]);
  return {gather_unchecked(call.inputs[0], index, axis)};
}

/// `positions`, but -1 where `index` is out of range, so that nothing is written for it.
Value valid_positions(const Value& index, std::int64_t limit, const Value& positions) {
  return flattened(where(checked_indices(index, limit) == index, positions, -1));
}

template <bool Adds>
Values expand_scatter(const Call& call) {
  require_fitting_index(call);
  const Value& x = call.inputs[0];
  const Value index = index_operand(call);
  const std::int64_t axis = call.own_axis();
  const Shape shape = index.shape();
  Value values = call.inputs[2];
  if (const Number* number = Access::number(values))
    values = broadcast(literal(call.graph, *number, x.dtype()), shape);
  if (!std::ranges::equal(shape, values.shape(), std::less_equal()))
    call.refuse("shape mismatch: the values are ", values.shape(), ", which does not cover the ",
                "index, ", shape);
  for (std::int64_t other = 0; other < std::ssize(shape); ++other)
    values = slice(values, other, 0, shape[other]);
  const Value positions =
      valid_positions(index, x.shape()[axis], flat_positions(x.shape(), index, axis));
  return {with_checked_indices(x, [&] {
    return reshape(
        apply_one(Adds ? "index_add" : "index_copy", {flattened(x), positions, flattened(values)}),
        x.shape());
  })};
}

}  // namespace

Value gather_unchecked(const Value& x, const Value& index, std::int64_t axis) {
  const Value positions = flattened(flat_positions(x.shape(), index, axis));
  return with_checked_indices(
      x, [&] { return reshape(index_select(flattened(x), positions), index.shape()); });
}

// Treats the slices as rows of a matrix, so that they stay whole and state is still updated in
// place.
Value batched_index_copy(const Call& call) {
  const Value& x = call.inputs[0];
  const Shape shape = x.shape();
  const auto axis = call.attributes.get<std::int64_t>("axis");
  const std::int64_t count = call.type(1).shape[1];
  const std::int64_t middle = element_count({shape.begin() + 1, shape.begin() + axis});
  const std::int64_t inner = element_count({shape.begin() + axis + 1, shape.end()});
  const std::int64_t outer = shape[0] * middle;
  const Value index = reshape(call.inputs[1], {shape[0], 1, count});
  const Value starts = reshape(iota(x, outer), {shape[0], middle, 1}) * shape[axis];
  const Value rows = valid_positions(index, shape[axis], starts + index);
  return with_checked_indices(x, [&] {
    return reshape(index_copy(reshape(x, {outer * shape[axis], inner}), rows,
                              reshape(call.inputs[2], {outer * count, inner})),
                   shape);
  });
}

std::vector<OpDef> gather_ops() {
  const AttributeDef axis{"axis", AttributeKind::integer, std::int64_t{0}};
  return {
      shorthand("gather", 2, {axis}, expand_gather),
      shorthand("scatter", 3, {axis}, expand_scatter<false>),
      shorthand("scatter_add", 3, {axis}, expand_scatter<true>),
  };
}

}  // namespace kbay::detail

namespace kbay {

using namespace detail;

Value gather(const Value& x, const Value& index, std::int64_t axis) {
  return apply_one("gather", {x, index}, {{"axis", axis}});
}

Value scatter(const Value& x, const Value& index, const Value& values, std::int64_t axis) {
  return apply_one("scatter", {x, index, values}, {{"axis", axis}});
}

Value scatter_add(const Value& x, const Value& index, const Value& values, std::int64_t axis) {
  return apply_one("scatter_add", {x, index, values}, {{"axis", axis}});
}

}  // namespace kbay
