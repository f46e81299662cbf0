#pragma once

#include <cmath>
#include <kbay/types.hpp>
#include <limits>
#include <optional>
#include <string_view>

namespace kbay::detail {

inline bool is_float(DType dtype) { return dtype <= DType::bf16; }
inline bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
/// The type in which arithmetic on `dtype` is done.
inline DType compute_type(DType dtype) { return is_half(dtype) ? DType::f32 : dtype; }

std::optional<DType> parse_dtype(std::string_view name);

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
    default: return visitor(bool{});
  }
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
