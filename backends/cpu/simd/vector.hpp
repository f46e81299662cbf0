// Vectors of the instruction set that this file is being compiled for.
#pragma once

#include <cstring>
#include <kbay/half.hpp>
#include <xsimd/xsimd.hpp>

#include "kernels.hpp"

#define KBAY_INLINE [[gnu::always_inline]] inline

#if defined(__aarch64__)
// For f32, xsimd refines an estimate, which is inexact, and for a tiny divisor has the wrong sign.
namespace xsimd::kernel {
template <>
inline batch<float> div(const batch<float>& lhs, const batch<float>& rhs,
                        requires_arch<neon> /*unused*/) noexcept {
  return vdivq_f32(lhs, rhs);
}
template <>
inline batch<float> sqrt(const batch<float>& arg, requires_arch<neon> /*unused*/) noexcept {
  return vsqrtq_f32(arg);
}
}  // namespace xsimd::kernel
#endif

namespace kbay::cpu::KBAY_ISA {

template <class T>
using Vector = xsimd::batch<T>;
using Floats = Vector<float>;
using Doubles = Vector<double>;
using Words = Vector<std::uint32_t>;

template <class T>
constexpr Index kWidth = Vector<T>::size;

/// A stored bool: any byte but 0 is true.
enum class Bool : std::uint8_t {};

template <class Stored>
using Lane = std::conditional_t<std::is_class_v<Stored>, float,
                                std::conditional_t<sizeof(Stored) == 1, std::int32_t, Stored>>;

/// Calls `visitor` with a value of the type that stores `dtype`.
template <class Visitor>
auto visit_float(kbay_dtype dtype, Visitor visitor) {
  if (dtype == KBAY_F64) return visitor(double{});
  if (dtype == KBAY_F32) return visitor(float{});
  return dtype == KBAY_F16 ? visitor(Float16{}) : visitor(BFloat16{});
}

template <class Visitor>
auto visit_lane(kbay_dtype lane, Visitor visitor) {
  if (lane == KBAY_F64) return visitor(double{});
  if (lane == KBAY_F32) return visitor(float{});
  return lane == KBAY_I64 ? visitor(std::int64_t{}) : visitor(std::int32_t{});
}

template <class Visitor>
auto visit_stored(kbay_dtype dtype, Visitor visitor) {
  if (dtype == KBAY_U8) return visitor(std::uint8_t{});
  if (dtype == KBAY_I8) return visitor(std::int8_t{});
  if (dtype == KBAY_BOOL) return visitor(Bool{});
  return dtype == compute_dtype_of(dtype) ? visit_lane(dtype, visitor)
                                          : visit_float(dtype, visitor);
}

// xsimd cannot change the width of elements, nor convert halves.
#if defined(__AVX512F__)
KBAY_INLINE __m256i load_halves(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}
KBAY_INLINE void store_halves(void* to, __m256i halves) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), halves);
}
KBAY_INLINE Words load_words(const void* from) {
  return _mm512_maskz_cvtepu16_epi32(0xffff, load_halves(from));
}
KBAY_INLINE void store_words(void* to, Words words) {
  store_halves(to, _mm512_maskz_cvtepi32_epi16(0xffff, words));
}
KBAY_INLINE Floats load(const Float16* from) {
  return _mm512_maskz_cvtph_ps(0xffff, load_halves(from));
}
KBAY_INLINE void store(Float16* to, Floats values) {
  store_halves(to, _mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT));
}
#elif defined(__AVX2__)
KBAY_INLINE __m128i load_halves(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}
KBAY_INLINE void store_halves(void* to, __m128i halves) {
  _mm_storeu_si128(static_cast<__m128i*>(to), halves);
}
KBAY_INLINE Words load_words(const void* from) { return _mm256_cvtepu16_epi32(load_halves(from)); }
KBAY_INLINE void store_words(void* to, Words words) {
  store_halves(to,
               _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
}
KBAY_INLINE Floats load(const Float16* from) { return _mm256_cvtph_ps(load_halves(from)); }
KBAY_INLINE void store(Float16* to, Floats values) {
  store_halves(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}
#elif defined(__aarch64__)
KBAY_INLINE Words load_words(const void* from) {
  return vmovl_u16(vld1_u16(static_cast<const std::uint16_t*>(from)));
}
KBAY_INLINE void store_words(void* to, Words words) {
  vst1_u16(static_cast<std::uint16_t*>(to), vmovn_u32(words));
}
KBAY_INLINE Floats load(const Float16* from) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits)));
}
KBAY_INLINE void store(Float16* to, Floats values) {
  vst1_u16(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(values)));
}
#else
KBAY_INLINE Words load_words(const void* from) {
  return _mm_unpacklo_epi16(_mm_loadl_epi64(static_cast<const __m128i*>(from)),
                            _mm_setzero_si128());
}
KBAY_INLINE void store_words(void* to, Words words) {
  const __m128i extended =
      _mm_srai_epi32(_mm_slli_epi32(words, 16), 16);  // sign-extend, or the pack would saturate
  _mm_storel_epi64(static_cast<__m128i*>(to), _mm_packs_epi32(extended, extended));
}
KBAY_INLINE Floats load(const Float16* from) {
  return {static_cast<float>(from[0]), static_cast<float>(from[1]), static_cast<float>(from[2]),
          static_cast<float>(from[3])};
}
KBAY_INLINE void store(Float16* to, Floats values) {
  float lanes[kWidth<float>];
  values.store_unaligned(lanes);
  for (const float lane : lanes) *to++ = Float16(lane);
}
#endif

KBAY_INLINE Floats load(const BFloat16* from) {
  return xsimd::bitwise_cast<float>(load_words(from) << 16);
}

KBAY_INLINE void store(BFloat16* to, Floats values) {
  const Words bits = xsimd::bitwise_cast<std::uint32_t>(values);
  const Words rounded = bits + 0x7fffU + ((bits >> 16) & 1U);
  store_words(to, xsimd::select(xsimd::batch_bool_cast<std::uint32_t>(xsimd::isnan(values)),
                                bits | 0x400000U, rounded) >>
                      16);
}

template <class T>
KBAY_INLINE Vector<T> load(const T* from) {
  return Vector<T>::load_unaligned(from);
}

template <class T>
KBAY_INLINE void store(T* to, Vector<T> values) {
  values.store_unaligned(to);
}

/// A non-temporal store. The address must be aligned.
template <class T>
KBAY_INLINE void stream(T* to, Vector<T> values) {
#if defined(__AVX512F__)
  _mm512_stream_ps(reinterpret_cast<float*>(to), xsimd::bitwise_cast<float>(values));
#elif defined(__AVX2__)
  _mm256_stream_ps(reinterpret_cast<float*>(to), xsimd::bitwise_cast<float>(values));
#elif defined(__aarch64__)
  store(to, values);  // Arm cores detect streaming stores in hardware
#else
  _mm_stream_ps(reinterpret_cast<float*>(to), xsimd::bitwise_cast<float>(values));
#endif
}

template <class Half>
  requires std::is_class_v<Half>
KBAY_INLINE void stream(Half* to, Floats values) {
#if defined(__AVX2__)
  Half halves[kWidth<float>];
  store(+halves, values);
#if defined(__AVX512F__)
  _mm256_stream_si256(reinterpret_cast<__m256i*>(to), load_halves(halves));
#else
  _mm_stream_si128(reinterpret_cast<__m128i*>(to), load_halves(halves));
#endif
#else
  store(to, values);
#endif
}

inline void finish_streaming() {
#if !defined(__aarch64__)
  _mm_sfence();
#endif
}

/// Copies up to 64 bytes with two moves that may overlap.
KBAY_INLINE void copy_short(void* __restrict to, const void* __restrict from, Index bytes) {
  const auto both_ends = [&](auto size) __attribute__((always_inline)) {
    std::memcpy(to, from, size);
    std::memcpy(static_cast<char*>(to) + bytes - size,
                static_cast<const char*>(from) + bytes - size, size);
  };
  if (bytes >= 32) return both_ends(std::integral_constant<Index, 32>());
  if (bytes >= 16) return both_ends(std::integral_constant<Index, 16>());
  if (bytes >= 8) return both_ends(std::integral_constant<Index, 8>());
  if (bytes >= 4) return both_ends(std::integral_constant<Index, 4>());
  if (bytes >= 2) return both_ends(std::integral_constant<Index, 2>());
  if (bytes == 1) both_ends(std::integral_constant<Index, 1>());
}

/// Whether masked loads make a partial vector about as fast as a full one.
#if defined(__AVX512F__)
template <class Stored>
constexpr bool kIsMasked = true;

template <class Stored>
KBAY_INLINE void copy_masked(Stored* to, const Stored* from, Index count, bool loads) {
  const auto mask = static_cast<__mmask16>((1U << count * (sizeof(Stored) == 8 ? 2 : 1)) - 1);
  if constexpr (sizeof(Stored) == 2) {
    loads ? store_halves(to, _mm256_maskz_loadu_epi16(mask, from))
          : _mm256_mask_storeu_epi16(to, mask, load_halves(from));
  } else {
    loads ? _mm512_storeu_ps(to, _mm512_maskz_loadu_ps(mask, from))
          : _mm512_mask_storeu_ps(to, mask, _mm512_loadu_ps(from));
  }
}
#elif defined(__AVX2__)
template <class Stored>
constexpr bool kIsMasked = sizeof(Stored) >= 4;

template <class Stored>
KBAY_INLINE void copy_masked(Stored* to, const Stored* from, Index count, bool loads) {
  const __m256i mask =
      _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count * sizeof(Stored) / 4)),
                         _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  auto* const out = reinterpret_cast<float*>(to);
  const auto* const in = reinterpret_cast<const float*>(from);
  loads ? _mm256_storeu_ps(out, _mm256_maskload_ps(in, mask))
        : _mm256_maskstore_ps(out, mask, _mm256_loadu_ps(in));
}
#else
template <class Stored>
constexpr bool kIsMasked = false;

template <class Stored>
void copy_masked(Stored* to, const Stored* from, Index count, bool loads);
#endif

/// Loads `count` elements, at most one vector, and zeroes the remaining lanes.
template <class Stored>
KBAY_INLINE Vector<Lane<Stored>> load_partial(const Stored* from, Index count) {
  Stored padded[kWidth<Lane<Stored>>] = {};
  if constexpr (kIsMasked<Stored>) {
    copy_masked(+padded, from, count, true);
  } else {
    for (Index i = 0; i < kWidth<Lane<Stored>>; ++i) {
      if (i < count) padded[i] = from[i];
    }
  }
  return load(static_cast<const Stored*>(padded));
}

template <class Stored>
KBAY_INLINE void store_partial(Stored* to, Vector<Lane<Stored>> values, Index count) {
  Stored padded[kWidth<Lane<Stored>>];
  store(static_cast<Stored*>(padded), values);
  // AVX2's masked store is very slow on AMD.
  if constexpr (sizeof(Floats) == 64) {
    copy_masked(to, +padded, count, false);
  } else {
    copy_short(to, padded, std::min<Index>(count * sizeof(Stored), sizeof padded));
  }
}

/// Calls `body` with each of 0 to Count - 1 as a constant, so that arrays stay in registers.
template <int Count, class Body>
KBAY_INLINE void unrolled(Body body) {
  [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
    (body(std::integral_constant<int, I>{}), ...);
  }(std::make_integer_sequence<int, Count>{});
}

Map map_for(std::string_view op, kbay_dtype lane);
Map byte_map_for(std::string_view op, kbay_dtype dtype);
Map streaming_map_for(std::string_view op, kbay_dtype lane);
Map direct_for(std::string_view op, kbay_dtype from, kbay_dtype to, bool streams);
Affine affine_for(AffineBlock::Activation activation, bool scales, int terms);
Affine converting_affine_for(AffineBlock::Activation activation);
Map cast_for(kbay_dtype lane, kbay_dtype to);
void copy_rows(void* target, Index pitch, const void* source, const Block& block);
Load load_for(kbay_dtype dtype);
Store store_for(kbay_dtype dtype);
Store streaming_store_for(kbay_dtype dtype);
PoolRun pool_for(bool averages, Index step);
void pool_gradient(const PoolGradientPlane& plane);
GroupKernels group_kernels();
Fold fold_for(Reduction reduction, kbay_dtype lane);
AddRows add_rows_for(kbay_dtype dtype);
Mix mix_for(kbay_dtype dtype);
Unscale unscale_for(kbay_dtype dtype);
MatrixKernels matrix_for(kbay_dtype dtype);
PairKernels pairs_for(kbay_dtype dtype);
Multiply dot_for(kbay_dtype dtype);
RowKernels row_kernels();
NormKernels<float> norms_of_f32();
NormKernels<double> norms_of_f64();
WinogradKernels winograd_kernels();
Depthwise depthwise_for(kbay_dtype dtype);
BlockKernels blocks_for(BlockFormat format, bool has_dot);
void multiply_widened(const WordProduct<std::int32_t>& product);

}  // namespace kbay::cpu::KBAY_ISA
