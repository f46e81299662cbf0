// Products with block-quantized weights. Each lane has a row of the weights, so no sum crosses
// lanes.
#include <kbay/types.hpp>

#include "simd/block_formats.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

template <class Format>
void pack_row(char* strip, Index lane, const std::uint8_t* row, Index blocks) {
  constexpr int kHalves = (Format::kBytes - 4 * Format::kWords) / 2;
  for (; blocks > 0; --blocks, row += Format::kBytes, strip += Format::kBytes * kLanes) {
    for (Index i = 0; i < Format::kWords; ++i) {
      std::uint32_t word;
      std::memcpy(&word, row + Format::kFirst + 4 * i, 4);
      if (std::is_same_v<Format, Q5> && i == 0) word = Q5::reordered(word);
      std::memcpy(strip + (i * kLanes + lane) * 4, &word, 4);
    }
    for (Index i = 0; i < kHalves; ++i)
      std::memcpy(strip + Format::kWords * kLanes * 4 + (i * kLanes + lane) * 2,
                  row + Format::kLoneHalf + 2 * i, 2);
  }
}

/// Calls `body(weights)` for each of some groups, and prefetches the strip as it goes.
template <class Format, class Body>
KBAY_INLINE void each_group(const char* strip, Index first, Index count, Body body) {
  constexpr Index kShare = Format::kBytes * kLanes / Format::kGroups;
  constexpr Index kAhead = 2048;
  for (Index group = first; group < first + count; ++group) {
    for (Index offset = 0; offset < kShare; offset += kCacheLine)
      __builtin_prefetch(strip + group * kShare + kAhead + offset);
    WeightGroup weights;
    Format::read(weights, {strip + group / Format::kGroups * Format::kBytes * kLanes},
                 static_cast<int>(group % Format::kGroups));
    body(weights);
  }
}

template <class Format>
[[gnu::flatten]] void dequantize(float* to, Index pitch, const char* strip, Index first,
                                 Index count) {
  each_group<Format>(strip, first, count, [&](const WeightGroup& weights) {
    unrolled<8>([&](int word) {
      const auto bytes =
          xsimd::bitwise_cast<std::uint8_t>(weights.levels[word]) - std::uint8_t{Format::kZero};
      const Floats scale = weights.scales[word / 4 * (Format::kScales - 1)];
      unrolled<4>([&](int i) {
        const Floats level = signed_byte(xsimd::bitwise_cast<std::uint32_t>(bytes), i);
        if constexpr (kHasMinimum<Format>) {
          store(to, xsimd::fms(level, scale, weights.minimum));
        } else if constexpr (kHasZero<Format>) {
          store(to, (level - weights.zero) * scale);
        } else {
          store(to, level * scale);
        }
        to += pitch;
      });
    });
  });
}

/// A way to sum the products of a group. `add` takes `Count` words of levels and of activations.
/// `kOffset` is what it adds to each level.
template <class Format>
struct Pairwise;
template <class Format>
struct Dot;

#if defined(__AVX2__)
#if defined(__AVX512F__)
KBAY_INLINE Ints byte_products(Ints a, Ints b) { return _mm512_maddubs_epi16(a, b); }
KBAY_INLINE Ints add_shorts(Ints a, Ints b) { return _mm512_add_epi16(a, b); }
KBAY_INLINE Ints add_pairs(Ints a) { return _mm512_madd_epi16(a, _mm512_set1_epi16(1)); }
KBAY_INLINE Ints byte_magnitudes(Ints a) { return _mm512_abs_epi8(a); }
KBAY_INLINE Ints with_signs(Ints a, Ints signs) {
  return _mm512_mask_sub_epi8(a, _mm512_movepi8_mask(signs), _mm512_setzero_si512(), a);
}
#else
KBAY_INLINE Ints byte_products(Ints a, Ints b) { return _mm256_maddubs_epi16(a, b); }
KBAY_INLINE Ints add_shorts(Ints a, Ints b) { return _mm256_add_epi16(a, b); }
KBAY_INLINE Ints add_pairs(Ints a) { return _mm256_madd_epi16(a, _mm256_set1_epi16(1)); }
KBAY_INLINE Ints byte_magnitudes(Ints a) { return _mm256_abs_epi8(a); }
KBAY_INLINE Ints with_signs(Ints a, Ints signs) { return _mm256_sign_epi8(a, signs); }
#endif

template <class Format>
struct Pairwise {
  static constexpr int kOffset = 0;

  template <int Count>
  KBAY_INLINE static Ints add(Ints sum, const Words* levels, const std::int32_t* x) {
    // So many pairs of products fit in 16 bits, where the instruction would saturate.
    constexpr int kChain = static_cast<int>(std::bit_floor(32767U / (2 * 127 * Format::kLargest)));
    unrolled<Count / kChain>([&](int chain) {
      Ints shorts(0);
      unrolled<kChain>([&](int link) {
        const int i = chain * kChain + link;
        const auto bytes = xsimd::bitwise_cast<std::int32_t>(levels[i]);
        // The instruction's first operand is unsigned.
        const Ints pairs = Format::kLargest == 128 ? byte_products(byte_magnitudes(bytes),
                                                                   with_signs(Ints(x[i]), bytes))
                                                   : byte_products(bytes, Ints(x[i]));
        shorts = link == 0 ? pairs : add_shorts(shorts, pairs);
      });
      sum += add_pairs(shorts);
    });
    return sum;
  }
};
#endif

// The instructions are in assembly, so that the compiler uses their extension nowhere else.
#if defined(__AVX512F__) || defined(__aarch64__)
template <class Format>
struct Dot {
  // The levels are unsigned for VNNI, and signed for NEON.
  static constexpr int kOffset = sizeof(Ints) == 64 && Format::kLargest == 128 ? 128 : 0;

  template <int Count>
  KBAY_INLINE static Ints add(Ints sum, const Words* levels, const std::int32_t* x) {
    auto lanes = sum.data;
    unrolled<Count>([&](int i) {
      const Words bytes = levels[i] ^ Words(kOffset * 0x01010101U);
#if defined(__ARM_FEATURE_DOTPROD)
      lanes =
          vdotq_s32(lanes, vreinterpretq_s8_u32(bytes.data), vreinterpretq_s8_s32(Ints(x[i]).data));
#elif defined(__aarch64__)
      // The assembler knows this extension only from Armv8.2 on.
      asm(".arch armv8.2-a+dotprod\nsdot %0.4s, %1.16b, %2.16b"
          : "+w"(lanes)
          : "w"(bytes.data), "w"(Ints(x[i]).data));
#else
      asm("vpdpbusd %2, %1, %0" : "+v"(lanes) : "v"(bytes.data), "v"(Ints(x[i]).data));
#endif
    });
    return lanes;
  }
};
#endif

template <class Format, class Method>
[[gnu::flatten]] void round_row(Int8Group* to, Index stride, const float* row, Index groups) {
  constexpr int kZero = Format::kZero + Method::kOffset;
  constexpr int kVectors = 32 / kLanes;
  for (; groups > 0; --groups, to += stride, row += 32) {
    // Magnitudes are compared as integers, among which NaN is the largest.
    Ints most(0);
    unrolled<kVectors>([&](int i) {
      most =
          xsimd::max(most, xsimd::bitwise_cast<std::int32_t>(xsimd::abs(load(row + i * kLanes))));
    });
    const auto largest = std::bit_cast<float>(xsimd::reduce_max(most));
    const float factor = largest > 0x1p-110F ? 127 / largest : 0;
    std::int32_t levels[32];
    unrolled<kVectors>([&](int i) {
      store(levels + i * kLanes, xsimd::nearbyint_as_int(load(row + i * kLanes) * factor));
    });
    std::int8_t bytes[32];
    for (int i = 0; i < 32; ++i) bytes[i] = static_cast<std::int8_t>(levels[i]);
    std::memcpy(to->words, bytes, sizeof bytes);
    std::int32_t sums[2] = {};
    if constexpr (kZero != 0 || kHasMinimum<Format> || kHasZero<Format>) {
      for (int i = 0; i < 32; ++i) sums[i / 16 * (Format::kScales - 1)] += bytes[i];
    }
    to->scale = largest / 127;
    to->total = static_cast<float>(sums[0]) * (kHasZero<Format> ? 1 : to->scale);
    unrolled<2>([&](int i) { to->corrections[i] = -kZero * sums[i]; });
  }
}

/// Adds the product of a group of weights and one row's activations.
template <class Format, class Method>
KBAY_INLINE Floats with_product(Floats total, const WeightGroup& weights, const Int8Group& x) {
  constexpr int kWords = 8 / Format::kScales;
  unrolled<Format::kScales>([&](int part) {
    const Ints start(Format::kZero + Method::kOffset == 0 ? 0 : x.corrections[part]);
    Floats sum = xsimd::to_float(Method::template add<kWords>(start, weights.levels + part * kWords,
                                                              x.words + part * kWords));
    if constexpr (kHasZero<Format>) sum = xsimd::fnma(weights.zero, Floats(x.total), sum);
    total = xsimd::fma(sum, weights.scales[part] * x.scale, total);
  });
  if constexpr (kHasMinimum<Format>) total = xsimd::fnma(weights.minimum, Floats(x.total), total);
  return total;
}

template <class Format, class Method>
[[gnu::flatten]] void multiply(float* to, Index pitch, const char* strip, const Int8Group* x,
                               Index rows, Index groups) {
  if (rows == 1) {
    Floats total(0.0F);
    each_group<Format>(strip, 0, groups, [&](const WeightGroup& weights) {
      total = with_product<Format, Method>(total, weights, *x++);
    });
    return store(to, total);
  }
  for (Index row = 0; row < rows; ++row) store(to + row * pitch, Floats(0.0F));
  each_group<Format>(strip, 0, groups, [&](const WeightGroup& weights) {
    float* totals = to;
    for (const Int8Group* const end = x + rows; x != end; ++x, totals += pitch)
      store(totals,
            with_product<Format, Method>(load(static_cast<const float*>(totals)), weights, *x));
  });
}

template <class Format, class Method>
constexpr BlockKernels kernels_of() {
  if constexpr (requires { Method::kOffset; }) {
    return {pack_row<Format>, dequantize<Format>, round_row<Format, Method>,
            multiply<Format, Method>};
  } else {
    return {pack_row<Format>, dequantize<Format>, nullptr, nullptr};
  }
}

template <class... Formats>
BlockKernels chosen(Index format, bool has_dot) {
  constexpr BlockKernels kAll[][2] = {
      {kernels_of<Formats, Pairwise<Formats>>(), kernels_of<Formats, Dot<Formats>>()}...};
  return kAll[format][has_dot ? 1 : 0];
}

}  // namespace

BlockKernels blocks_for(BlockFormat format, bool has_dot) {
  return chosen<Q8, Q4, Q5, Q4K, Q6K, NBits<4>, NBits<8>>(static_cast<Index>(format) - 1, has_dot);
}

}  // namespace kbay::cpu::KBAY_ISA
