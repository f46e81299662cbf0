// Arithmetic on shapes and strides.
#pragma once

#include <kbay/types.hpp>

namespace kbay::detail {

constexpr std::size_t kMaxRank = 8;
constexpr std::int64_t kMaxAlignment = 256;

/// Throws if a shape has a negative size, too many axes, or too many elements to address.
void validate_shape(const Shape& shape);
/// Validates `spec` and fills in its strides. Irrelevant strides get their contiguous values.
TensorSpec normalized(TensorSpec spec);

std::int64_t element_count(const Shape& shape);
/// The multi-dimensional index of the element at row-major offset `index`.
Shape position_of(std::int64_t index, const Shape& shape);
Strides dense_strides(const Shape& shape);
/// Whether both address the same elements. The stride of an axis of size 1 is ignored.
bool same_strides(const Shape& shape, const Strides& a, const Strides& b);
bool is_dense(const Shape& shape, const Strides& strides);
/// Conservative: false only if the strides clearly give every element a distinct address.
bool may_overlap_itself(const Shape& shape, const Strides& strides);

/// The bytes that a tensor spans, relative to its first element.
struct Extent {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  [[nodiscard]] std::int64_t bytes() const { return end - begin; }
};
Extent extent_of(DType dtype, const Shape& shape, const Strides& strides);

/// The largest power of two, up to `most`, that divides `offset`.
inline std::int64_t alignment_of(std::int64_t offset, std::int64_t most = kMaxAlignment) {
  const std::int64_t bits = offset | most;
  return bits & -bits;
}

inline std::int64_t round_up(std::int64_t value, std::int64_t step) {
  return (value + step - 1) / step * step;
}

}  // namespace kbay::detail
