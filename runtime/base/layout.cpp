#include "base/layout.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "base/message.hpp"

namespace kbay::detail {
namespace {

// Far beyond any memory, and low enough that sums of byte offsets cannot overflow.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;

}  // namespace

void validate_shape(const Shape& shape) {
  if (shape.size() > kMaxRank) {
    fail(ErrorCode::limit, "rank ", shape.size(), " is past the limit of ", kMaxRank);
  }
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) refuse("shape ", shape, " has a negative size");
    if (size > kMaxElements / count) {
      fail(ErrorCode::out_of_memory, "shape ", shape, " has more elements than memory can hold");
    }
    count *= std::max<std::int64_t>(size, 1);
  }
}

TensorSpec normalized(TensorSpec spec) {
  validate_shape(spec.shape);
  if (spec.format != BlockFormat::none) validate_shape(value_shape(spec));
  const std::int64_t element = size_of(spec.dtype);
  if (spec.alignment < 0 ||
      (spec.alignment > 0 && !std::has_single_bit(static_cast<std::uint64_t>(spec.alignment)))) {
    refuse("alignment ", spec.alignment, " is not a power of two");
  }
  if (spec.alignment > 0) spec.alignment = std::clamp(spec.alignment, element, kMaxAlignment);

  const Strides dense = dense_strides(spec.shape);
  if (spec.strides.empty()) spec.strides = dense;
  if (spec.strides.size() != spec.shape.size()) {
    refuse("strides ", spec.strides, " do not match shape ", spec.shape);
  }
  const bool empty = element_count(spec.shape) == 0;
  for (std::size_t axis = 0; axis < dense.size(); ++axis) {
    if (empty || spec.shape[axis] == 1) {
      spec.strides[axis] = dense[axis];
    } else if (const std::int64_t most = kMaxElements / spec.shape[axis];
               spec.strides[axis] > most || spec.strides[axis] < -most) {
      refuse("strides ", spec.strides, " reach further than any memory");
    }
  }
  return spec;
}

std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

Shape position_of(std::int64_t index, const Shape& shape) {
  Shape position(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    position[axis] = index % shape[axis];
  return position;
}

Strides dense_strides(const Shape& shape) {
  Strides strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

bool same_strides(const Shape& shape, const Strides& a, const Strides& b) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (a[axis] != b[axis] && shape[axis] > 1) return element_count(shape) == 0;
  }
  return true;
}

bool is_dense(const Shape& shape, const Strides& strides) {
  return same_strides(shape, strides, dense_strides(shape));
}

bool may_overlap_itself(const Shape& shape, const Strides& strides) {
  if (element_count(shape) == 0) return false;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) axes.emplace_back(std::abs(strides[axis]), shape[axis]);
  }
  std::sort(axes.begin(), axes.end());
  std::int64_t reach = 0;
  for (const auto& [stride, size] : axes) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

Extent extent_of(DType dtype, const Shape& shape, const Strides& strides) {
  if (element_count(shape) == 0) return {};
  const std::int64_t element = size_of(dtype);
  Extent extent{0, element};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t reach = (shape[axis] - 1) * strides[axis] * element;
    (reach < 0 ? extent.begin : extent.end) += reach;
  }
  return extent;
}

}  // namespace kbay::detail
