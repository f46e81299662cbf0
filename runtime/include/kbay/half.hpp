#pragma once

#include <bit>
#include <cstdint>

namespace kbay {

/// IEEE binary16, for storage. Conversion from float rounds to nearest, ties to even.
struct Float16 {
  std::uint16_t bits;

  Float16() = default;
  explicit constexpr Float16(float value) : bits(round(std::bit_cast<std::uint32_t>(value))) {}

  explicit constexpr operator float() const {
    const std::uint32_t sign = (bits & 0x8000U) << 16;
    const std::uint32_t magnitude = bits & 0x7fffU;
    std::uint32_t wide = (magnitude << 13) + (magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U);
    if (magnitude < 0x400U) {
      wide = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    }
    return std::bit_cast<float>(sign | wide);
  }

 private:
  static constexpr std::uint16_t round(std::uint32_t wide) {
    const std::uint32_t magnitude = wide & 0x7fffffffU;
    std::uint32_t narrow = 0;
    if (magnitude > 0x7f800000U) {
      narrow = 0x7e00U | ((magnitude >> 13) & 0x3ffU);
    } else if (magnitude >= 0x47800000U) {
      narrow = 0x7c00U;
    } else if (magnitude >= 0x38800000U) {
      narrow = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    } else {
      // Floats just above 0.5 have the spacing of f16 subnormals, so the addition does the
      // rounding.
      narrow = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    }
    return static_cast<std::uint16_t>(((wide >> 16) & 0x8000U) | narrow);
  }
};

/// bfloat16 (the upper 16 bits of a float), for storage. Conversion from float rounds to nearest,
/// ties to even.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  explicit constexpr BFloat16(float value) : bits(round(std::bit_cast<std::uint32_t>(value))) {}

  explicit constexpr operator float() const {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16);
  }

 private:
  static constexpr std::uint16_t round(std::uint32_t wide) {
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    const std::uint32_t rounded = wide + 0x7fffU + ((wide >> 16) & 1U);
    return static_cast<std::uint16_t>((is_nan ? wide | 0x400000U : rounded) >> 16);
  }
};

}  // namespace kbay
