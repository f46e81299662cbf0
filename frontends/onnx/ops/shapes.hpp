// Checked arithmetic on the shapes and axes that a model gives.
#pragma once

#include <kbay/ops.hpp>
#include <numeric>

#include "errors.hpp"

namespace kbay::onnx {

inline std::int64_t normalized_axis(std::int64_t axis, std::int64_t rank) {
  if (axis < -rank || axis >= rank) refuse("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

inline Axes axis_range(std::int64_t first, std::int64_t end) {
  Axes axes(std::max<std::int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

/// `axes` without negative ones, or the first `count` axes if there are none.
inline Axes axes_or_first(Axes axes, std::int64_t count, std::int64_t rank) {
  if (axes.empty()) axes = axis_range(0, count);
  for (std::int64_t& axis : axes) axis = normalized_axis(axis, rank);
  return axes;
}

/// Bounds a size, so that products of two cannot overflow.
inline std::int64_t bounded(std::string_view name, std::int64_t size, std::int64_t least) {
  constexpr std::int64_t kLargest = std::int64_t{1} << 31;
  if (size < least || size > kLargest)
    refuse("{} is {}, and has to be from {} to 2^31", name, size, least);
  return size;
}

inline Shape bounded(std::string_view name, Shape sizes, std::int64_t least) {
  for (const std::int64_t size : sizes) bounded(name, size, least);
  return sizes;
}

inline Shape sub_shape(const Shape& shape, std::int64_t first, std::int64_t end) {
  if (first > end || end > std::ssize(shape))
    refuse("an operand of shape {} has too few axes", shape);
  return {shape.begin() + first, shape.begin() + end};
}

inline Shape sub_shape(const Shape& shape, std::int64_t first) {
  return sub_shape(shape, first, std::ssize(shape));
}

inline Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline std::int64_t product(const Shape& sizes) {
  std::int64_t total = 1;
  for (const std::int64_t size : sizes) {
    if (__builtin_mul_overflow(total, size, &total)) refuse("the shape {} is too large", sizes);
  }
  return total;
}

inline std::int64_t exact_quotient(std::int64_t size, std::int64_t parts) {
  if (parts < 1 || size % parts != 0)
    refuse("a size of {} cannot be split into {} equal parts", size, parts);
  return size / parts;
}

/// A list, shaped so that it broadcasts along `axis`.
inline Value along_axis(const Value& list, std::int64_t axis, std::int64_t rank) {
  Shape shape(rank, 1);
  shape.at(axis) = product(list.shape());
  return reshape(list, shape);
}

inline Value flattened(const Value& x) { return reshape(x, {product(x.shape())}); }

inline Value element_at(const Value& x, std::int64_t axis, std::int64_t index) {
  return squeeze(slice(x, axis, index, index + 1), {axis});
}

/// A half dtype becomes f32.
inline Value widened(const Value& x) {
  return x.dtype() == DType::f16 || x.dtype() == DType::bf16 ? cast(x, DType::f32) : x;
}

}  // namespace kbay::onnx
