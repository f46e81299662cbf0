// int8 products in 16 bits. x86's pairwise multiply of bytes would saturate, and that of i16
// cannot.
#include "simd/vector.hpp"
#include "units/word_product.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

using Ints = Vector<std::int32_t>;
constexpr Index kLanes = kWidth<float>;
constexpr int kMostRows = sizeof(Ints) == 64 ? 12 : 6;

// `widened` loads two bytes for each lane as two i16. `dot` sums the products of such pairs.
#if defined(__AVX512F__)
KBAY_INLINE Ints widened(const char* from) {
  return _mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
}
KBAY_INLINE Ints dot(Ints a, Ints b) { return _mm512_madd_epi16(a, b); }
#elif defined(__AVX2__)
KBAY_INLINE Ints widened(const char* from) {
  return _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}
KBAY_INLINE Ints dot(Ints a, Ints b) { return _mm256_madd_epi16(a, b); }
#else
KBAY_INLINE Ints widened(const char* from) {
  std::int16_t pairs[2 * kLanes];
  for (Index i = 0; i < 2 * kLanes; ++i)
    pairs[i] = static_cast<std::int16_t>(((from[i] & 255) ^ 128) - 128);
  return xsimd::bitwise_cast<std::int32_t>(Vector<std::int16_t>::load_unaligned(pairs));
}
KBAY_INLINE Ints dot(Ints a, Ints b) {
  return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
}
#endif

template <int Rows>
[[gnu::flatten]] void multiply_rows(const Int8Product& product, Index row, Index col) {
  if constexpr (Rows > 1) {
    if (product.rows - row < Rows) return multiply_rows<Rows - 1>(product, row, col);
  }
  const std::uint16_t* a = product.a + row * product.a_row;
  const Index a_row = product.a_row;
  const char* b = reinterpret_cast<const char*>(product.b + col / (2 * kLanes) * product.b_panel);
  Ints sums[2 * Rows];
  unrolled<2 * Rows>([&](int i) { sums[i] = Ints(0); });
  for (const std::uint16_t* const end = a + product.depth; a != end; a += 2, b += 4 * kLanes) {
    const Ints columns[] = {widened(b), widened(b + 2 * kLanes)};
    unrolled<Rows>([&](int i) {
      std::int32_t pair;
      std::memcpy(&pair, a + i * a_row, sizeof pair);
      unrolled<2>([&](int half) {
        auto sum = (sums[2 * i + half] + dot(Ints(pair), columns[half])).data;
#if defined(__x86_64__)
        asm volatile("" : "+v"(sum));  // keeps GCC from computing all products first, and spilling
#endif
        sums[2 * i + half] = sum;
      });
    });
  }
  unrolled<2 * Rows>([&](int i) {
    store(product.c + (row + i / 2) * product.c_row + col + i % 2 * kLanes, sums[i]);
  });
}

}  // namespace

void multiply_widened(const Int8Product& product) {
  for (Index row = 0; row < product.rows; row += kMostRows) {
    for (Index col = 0; col < product.cols; col += 2 * kLanes)
      multiply_rows<kMostRows>(product, row, col);
  }
}

}  // namespace kbay::cpu::KBAY_ISA
