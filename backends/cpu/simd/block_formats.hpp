// Reads a strip of quantized weights. Its block has the 32-bit words of each lane's block
// interleaved, and then any lone f16 scale of each.
#pragma once

#include "simd/vector.hpp"

namespace kbay::cpu::KBAY_ISA {

using Ints = Vector<std::int32_t>;
constexpr Index kLanes = kWidth<float>;

/// 32 weights of each lane. One is scale * (level - kZero - zero) - minimum.
struct WeightGroup {
  Words levels[8];   ///< four to a word
  Floats scales[2];  ///< the second is for the last 16, if kScales is 2
  Floats zero;
  Floats minimum;
};

struct StripBlock {
  const char* bytes;

  KBAY_INLINE Words word(Index i) const {
    return load(reinterpret_cast<const std::uint32_t*>(bytes) + i * kLanes);
  }
  /// The halves that follow so many words.
  KBAY_INLINE Floats half(Index words) const {
    return load(reinterpret_cast<const Float16*>(bytes + words * 4 * kLanes));
  }
};

/// The same field of each byte, in its lowest bits.
KBAY_INLINE Words field(Words words, int first, int width) {
  return (words >> first) & Words(((1U << width) - 1) * 0x01010101U);
}
KBAY_INLINE Floats signed_byte(Words words, int index) {
  return xsimd::to_float(xsimd::bitwise_cast<std::int32_t>(words << (24 - 8 * index)) >> 24);
}

// kFirst and kWords say which bytes of a block are interleaved as words. kLoneHalf is where its
// lone scale is, or -1. kLargest bounds the levels, which are signed if it is 128.
struct Q8 {
  static constexpr int kBytes = 34, kGroups = 1, kFirst = 2, kWords = 8, kLoneHalf = 0;
  static constexpr int kZero = 0, kLargest = 128, kScales = 1;

  KBAY_INLINE static void read(WeightGroup& to, StripBlock block, int) {
    unrolled<8>([&](int i) { to.levels[i] = block.word(i); });
    to.scales[0] = block.half(kWords);
  }
};

struct Q4 {
  static constexpr int kBytes = 18, kGroups = 1, kFirst = 2, kWords = 4, kLoneHalf = 0;
  static constexpr int kZero = 8, kLargest = 15, kScales = 1;

  KBAY_INLINE static void read(WeightGroup& to, StripBlock block, int) {
    unrolled<8>([&](int i) { to.levels[i] = field(block.word(i % 4), i / 4 * 4, 4); });
    to.scales[0] = block.half(kWords);
  }
};

struct Q5 {
  static constexpr int kBytes = 22, kGroups = 1, kFirst = 2, kWords = 5, kLoneHalf = 0;
  static constexpr int kZero = 16, kLargest = 31, kScales = 1;

  /// Moves each element's fifth bit into the byte that it has in its word.
  static std::uint32_t reordered(std::uint32_t bits) {
    std::uint32_t moved = 0;
    for (int i = 0; i < 32; ++i) moved |= (bits >> i & 1) << (i % 4 * 8 + i / 4);
    return moved;
  }

  KBAY_INLINE static void read(WeightGroup& to, StripBlock block, int) {
    unrolled<8>([&](int i) {
      const Words high = i < 4 ? block.word(0) << (4 - i) : block.word(0) >> (i - 4);
      to.levels[i] = field(block.word(1 + i % 4), i / 4 * 4, 4) | (high & Words(0x10101010U));
    });
    to.scales[0] = block.half(kWords);
  }
};

// Its two halves come apart: the scale is a lone one, and so is the minimum, after it.
struct Q4K {
  static constexpr int kBytes = 144, kGroups = 8, kFirst = 4, kWords = 35, kLoneHalf = 0;
  static constexpr int kZero = 0, kLargest = 15, kScales = 1;

  KBAY_INLINE static void read(WeightGroup& to, StripBlock block, int group) {
    unrolled<8>(
        [&](int i) { to.levels[i] = field(block.word(3 + group / 2 * 8 + i), group % 2 * 4, 4); });
    const auto six_bits = [&](int which) {
      const Words own = block.word(which);
      return signed_byte(
          group < 4 ? field(own, 0, 6) : field(block.word(2), 4 * which, 4) | field(own, 6, 2) << 4,
          group % 4);
    };
    to.scales[0] = block.half(kWords) * six_bits(0);
    to.minimum = StripBlock{block.bytes + 2 * kLanes}.half(kWords) * six_bits(1);
  }
};

struct Q6K {
  static constexpr int kBytes = 210, kGroups = 8, kFirst = 0, kWords = 52, kLoneHalf = 208;
  static constexpr int kZero = 32, kLargest = 63, kScales = 2;

  KBAY_INLINE static void read(WeightGroup& to, StripBlock block, int group) {
    const int half = group / 4;
    unrolled<8>([&](int i) {
      to.levels[i] = field(block.word(half * 16 + group % 2 * 8 + i), group % 4 / 2 * 4, 4) |
                     field(block.word(32 + half * 8 + i), group % 4 * 2, 2) << 4;
    });
    unrolled<2>([&](int i) {
      to.scales[i] =
          block.half(kWords) * signed_byte(block.word(48 + group / 2), group % 2 * 2 + i);
    });
  }
};

// Its zero point takes the place of a lone scale.
template <int Bits>
struct NBits {
  static constexpr int kBytes = 6 + 4 * Bits, kGroups = 1, kFirst = 0, kWords = 1 + Bits,
                       kLoneHalf = kBytes - 2;
  static constexpr int kZero = 0, kLargest = Bits == 4 ? 15 : 128, kScales = 1;

  KBAY_INLINE static void read(WeightGroup& to, StripBlock block, int) {
    unrolled<8>([&](int i) {
      to.levels[i] = Bits == 4 ? field(block.word(1 + i % 4), i / 4 * 4, 4) : block.word(1 + i);
    });
    to.scales[0] = xsimd::bitwise_cast<float>(block.word(0));
    const auto* const zeros = reinterpret_cast<const BFloat16*>(block.bytes + kWords * 4 * kLanes);
    to.zero = signed_byte(xsimd::bitwise_cast<std::uint32_t>(load(zeros)),
                          2);  // bf16 loads as the upper half
  }
};

template <class Format>
constexpr bool kHasZero = std::is_same_v<Format, NBits<4>> || std::is_same_v<Format, NBits<8>>;
template <class Format>
constexpr bool kHasMinimum = std::is_same_v<Format, Q4K>;

}  // namespace kbay::cpu::KBAY_ISA
