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
  using enum DType;
  // PyTorch's promotion table, except that i8 with u8 gives i32, because there is no i16.
  // clang-format off
  constexpr DType kPromoted[][std::size(kDTypes)] = {
      //          f64  f32  f16  bf16  i64   i32   u8    bool     i8
      /* f64  */ {f64, f64, f64, f64,  f64,  f64,  f64,  f64,     f64},
      /* f32  */ {f64, f32, f32, f32,  f32,  f32,  f32,  f32,     f32},
      /* f16  */ {f64, f32, f16, f32,  f16,  f16,  f16,  f16,     f16},
      /* bf16 */ {f64, f32, f32, bf16, bf16, bf16, bf16, bf16,    bf16},
      /* i64  */ {f64, f32, f16, bf16, i64,  i64,  i64,  i64,     i64},
      /* i32  */ {f64, f32, f16, bf16, i64,  i32,  i32,  i32,     i32},
      /* u8   */ {f64, f32, f16, bf16, i64,  i32,  u8,   u8,      i32},
      /* bool */ {f64, f32, f16, bf16, i64,  i32,  u8,   boolean, i8},
      /* i8   */ {f64, f32, f16, bf16, i64,  i32,  i32,  i8,      i8},
  };
  // clang-format on
  static_assert(std::size(kPromoted) == std::size(kDTypes));
  return kPromoted[index_of(a)][index_of(b)];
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
