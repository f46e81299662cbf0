#pragma once

#include <cfloat>
#include <cmath>
#include <kbay/types.hpp>
#include <limits>
#include <optional>
#include <string_view>

#include "base/block_format.hpp"
#include "base/message.hpp"

namespace kbay::detail {

struct DTypeTraits {
  DType dtype;
  std::string_view name;
  std::int64_t bytes;
  char kind;  ///< NumPy's f, i, u or b; or B for bfloat16
  // For floating-point dtypes: the unit roundoff, the largest finite value, and the largest
  // absolute error from underflow. Values below the smallest normal f32 may be flushed to zero.
  double roundoff = 0;
  double largest = 0;
  double underflow = 0;
};

/// In the order of DType.
inline constexpr DTypeTraits kDTypes[] = {
    {DType::f64, "f64", 8, 'f', 0x1p-52, DBL_MAX, DBL_MIN},  // 2x: the reference rounds too
    {DType::f32, "f32", 4, 'f', 0x1p-24, FLT_MAX, FLT_MIN},
    {DType::f16, "f16", 2, 'f', 0x1p-11, 65504, 0x1p-25},
    {DType::bf16, "bf16", 2, 'B', 0x1p-8, 0x1.fep127, FLT_MIN},
    {DType::i64, "i64", 8, 'i'},
    {DType::i32, "i32", 4, 'i'},
    {DType::u8, "u8", 1, 'u'},
    {DType::boolean, "bool", 1, 'b'},
    {DType::i8, "i8", 1, 'i'},
};

/// The index of a dtype in the tables. Throws for a value outside the enumeration.
inline std::size_t index_of(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype) - 1;
  if (index >= std::size(kDTypes)) refuse("unknown element type ", static_cast<int>(dtype));
  return index;
}
inline const DTypeTraits& traits_of(DType dtype) { return kDTypes[index_of(dtype)]; }

inline bool is_float(DType dtype) { return traits_of(dtype).roundoff > 0; }
inline bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
/// The dtype in which arithmetic on `dtype` is done.
inline DType compute_type(DType dtype) { return is_half(dtype) ? DType::f32 : dtype; }

std::optional<DType> parse_dtype(std::string_view name);

/// Throws for `none`, and for a value outside the enumeration.
const BlockTraits& traits_of(BlockFormat format);
/// The bytes that hold values of `shape`. Throws unless its rows are whole blocks.
TensorSpec blocks_for(const BlockTraits& format, Shape shape);

/// Calls `visitor` with a value of the C++ type that stores `dtype`.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::f64: return visitor(double{});
    case DType::f32: return visitor(float{});
    case DType::f16: return visitor(Float16{});
    case DType::bf16: return visitor(BFloat16{});
    case DType::i64: return visitor(std::int64_t{});
    case DType::i32: return visitor(std::int32_t{});
    case DType::u8: return visitor(std::uint8_t{});
    case DType::boolean: return visitor(bool{});
    case DType::i8: return visitor(std::int8_t{});
  }
  refuse("unknown element type ", static_cast<int>(dtype));
}

/// One element, converted as the op `cast` does it.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From> || std::is_class_v<To>) {
    const auto wide = static_cast<float>(value);
    if constexpr (std::is_class_v<To>) {
      return To(wide);
    } else {
      return convert<To>(wide);
    }
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return value >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace kbay::detail
