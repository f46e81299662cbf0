#include "graph/promotion.hpp"

#include <algorithm>
#include <array>

#include "base/access.hpp"
#include "base/dtype.hpp"

namespace kbay::detail {
namespace {

int kind_of(DType dtype) {
  if (is_float(dtype)) return 2;
  return dtype == DType::boolean ? 0 : 1;
}

}  // namespace

DType promote(DType a, DType b) {
  if (a != b && is_half(a) && is_half(b)) return DType::f32;
  return std::min(a, b);  // the enumeration runs from the widest type to the narrowest
}

DType common_type(std::span<const Value> operands) {
  std::array<std::optional<DType>, 3> ranks;
  for (const Value& operand : operands) {
    const int tensor_rank = operand.shape().empty() ? 1 : 0;
    std::optional<DType>& rank = ranks[Access::number(operand) != nullptr ? 2 : tensor_rank];
    rank = promote(rank.value_or(operand.dtype()), operand.dtype());
  }
  std::optional<DType> common;
  for (const std::optional<DType>& rank : ranks) {
    if (rank && (!common || kind_of(*rank) > kind_of(*common))) common = rank;
  }
  return common.value_or(DType::f32);
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  const std::size_t skip = result.size() - shorter.size();
  for (std::size_t axis = 0; axis < shorter.size(); ++axis) {
    std::int64_t& size = result[skip + axis];
    if (size == 1) size = shorter[axis];
    if (size != shorter[axis] && shorter[axis] != 1) return std::nullopt;
  }
  return result;
}

}  // namespace kbay::detail
