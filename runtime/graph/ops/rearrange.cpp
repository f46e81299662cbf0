// Shorthand ops for views, triangular masks and the rotary position embedding.
#include <algorithm>
#include <kbay/ops.hpp>
#include <numeric>

#include "base/dtype.hpp"
#include "graph/gradient.hpp"
#include "graph/promotion.hpp"

namespace kbay::detail {
namespace {

// As in PyTorch, a listed axis whose size is not 1 is kept.
Values expand_squeeze(const Call& call) {
  const Shape given = call.type(0).shape;
  const Axes& axes = call.attributes.get<Axes>("axis");
  std::vector<bool> is_named(given.size(), axes.empty());
  for (const std::int64_t axis : axes) is_named[call.axis(axis, given)] = true;
  Shape shape;
  for (std::size_t axis = 0; axis < given.size(); ++axis) {
    if (given[axis] != 1 || !is_named[axis]) shape.push_back(given[axis]);
  }
  return {reshape(call.inputs[0], shape)};
}

Values expand_unsqueeze(const Call& call) {
  Shape shape = call.type(0).shape;
  const auto axis = call.attributes.get<std::int64_t>("axis");
  if (axis < -std::ssize(shape) - 1 || axis > std::ssize(shape))
    call.refuse("axis ", axis, " is out of range for shape ", shape);
  shape.insert(shape.begin() + (axis < 0 ? axis + std::ssize(shape) + 1 : axis), 1);
  return {reshape(call.inputs[0], shape)};
}

Values expand_split(const Call& call) {
  const std::int64_t axis = call.own_axis();
  const std::int64_t length = call.type(0).shape[axis];
  const Shape& sizes = call.attributes.get<Shape>("sizes");
  Values parts;
  std::int64_t start = 0;
  const auto take = [&](std::int64_t size) {
    parts.push_back(slice(call.inputs[0], axis, start, start + size));
    start += size;
  };
  if (sizes.size() == 1 && sizes[0] > 0) {
    while (start < length || parts.empty()) take(std::min(sizes[0], length - start));
    return parts;
  }
  for (const std::int64_t size : sizes) {
    if (size < 0 || size > length - start) break;
    take(size);
  }
  if (parts.empty() || parts.size() != sizes.size() || start != length)
    call.refuse("sizes ", sizes, " do not add up to the ", length, " elements of axis ", axis);
  return parts;
}

template <bool Lower>
Values expand_triangle(const Call& call) {
  const Value& x = call.inputs[0];
  const Shape shape = x.shape();
  if (shape.size() < 2) call.refuse("needs a 2D+ operand, and got ", shape);
  const std::int64_t rows = shape[shape.size() - 2];
  const std::int64_t diagonal =
      std::clamp(call.attributes.get<std::int64_t>("diagonal"), -rows, shape.back());
  const Value edge = along_axis(iota(x, rows), 0, 2) + diagonal;
  const Value columns = iota(x, shape.back());
  return {where(Lower ? columns <= edge : columns >= edge, x, false)};
}

// Putting the two elements of each pair on a separate axis makes this a single pointwise step.
Values expand_rotary(const Call& call) {
  const auto [dtype, shape] = call.floating(0);
  const Shape angles = call.floating(1).shape;
  const std::int64_t pairs = angles.empty() ? 0 : angles.back();
  Shape halves = shape;
  if (!shape.empty()) halves.back() = pairs;
  if (shape.empty() || angles.empty() || call.floating(2).shape != angles ||
      2 * pairs > shape.back() || broadcast_shapes(angles, halves) != halves)
    call.refuse("shape mismatch: x is ", shape, ", cos ", angles, " and sin ", call.type(2).shape,
                ": both need one value for each rotated pair on their last axis, and have to ",
                "broadcast to x on the others");
  const std::int64_t member = call.attributes.get<bool>("interleaved") ? -1 : -2;
  const auto operand = [&](const Value& x) { return cast(x, compute_type(dtype)); };
  Shape paired = halves;
  paired.insert(paired.end() + member + 1, 2);
  const Value x = reshape(slice(call.inputs[0], -1, 0, 2 * pairs), paired);
  const Value signs = along_axis(operand(2 * iota(x, 2) - 1), 0, -member);
  const Value turned =
      operand(x) * operand(unsqueeze(call.inputs[1], member)) +
      operand(flip(x, {member})) * (operand(unsqueeze(call.inputs[2], member)) * signs);
  halves.back() = 2 * pairs;
  const Value result = reshape(cast(turned, dtype), halves);
  if (halves == shape) return {result};
  return {concat(result, slice(call.inputs[0], -1, 2 * pairs), -1)};
}

}  // namespace

std::vector<OpDef> rearrange_ops() {
  using enum AttributeKind;
  const AttributeDef diagonal{"diagonal", integer, std::int64_t{0}};
  return {
      shorthand("squeeze", 1, {{"axis", integers, Axes{}}}, expand_squeeze),
      shorthand("unsqueeze", 1, {{"axis", integer}}, expand_unsqueeze),
      shorthand("split", 1, {{"sizes", integers}, {"axis", integer, std::int64_t{0}}},
                expand_split),
      shorthand("tril", 1, {diagonal}, expand_triangle<true>),
      shorthand("triu", 1, {diagonal}, expand_triangle<false>),
      shorthand("rotary", 3, {{"interleaved", boolean, false}}, expand_rotary),
  };
}

}  // namespace kbay::detail

namespace kbay {

using namespace detail;

Value squeeze(const Value& x, const Axes& axes) {
  return apply_one("squeeze", {x}, {{"axis", axes}});
}
Value unsqueeze(const Value& x, std::int64_t axis) {
  return apply_one("unsqueeze", {x}, {{"axis", axis}});
}

std::vector<Value> split(const Value& x, const Shape& sizes, std::int64_t axis) {
  return apply_all("split", {x}, {{"sizes", sizes}, {"axis", axis}});
}

Value tril(const Value& x, std::int64_t diagonal) {
  return apply_one("tril", {x}, {{"diagonal", diagonal}});
}
Value triu(const Value& x, std::int64_t diagonal) {
  return apply_one("triu", {x}, {{"diagonal", diagonal}});
}

Value rotary(const Value& x, const Value& cos, const Value& sin, bool interleaved) {
  return apply_one("rotary", {x, cos, sin}, {{"interleaved", interleaved}});
}

}  // namespace kbay
