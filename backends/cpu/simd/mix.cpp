// Weighted sums of a few rows, for resizing images.
#include "simd/each_vector.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

template <class T>
KBAY_INLINE T weight_of(const Mixture::Tap& tap) {
  T weight;
  std::memcpy(&weight, tap.weight, sizeof weight);
  return weight;
}

/// `Taps` is their number, or 0 for any.
template <class T, Index Taps>
void mix_rows(const Mixture& shared) {
  const Mixture mixture = shared;  // a local copy, which stores cannot alias
  const auto [rows, cols, row_stride, col_stride, ahead] = mixture.block;
  const Index count = Taps > 0 ? Taps : mixture.tap_count;
  const auto total = [&](Index row, Index offset, auto read) __attribute__((always_inline)) {
    const Mixture::Tap* const taps = mixture.taps + row * count;
    const T* const from = static_cast<const T*>(mixture.from) + offset;
    auto sum = read(from + taps[0].offset) * weight_of<T>(taps[0]);
    for (Index tap = 1; tap < count; ++tap)
      sum += read(from + taps[tap].offset) * weight_of<T>(taps[tap]);
    return sum;
  };
  auto* const to = static_cast<T*>(mixture.to);
  if (cols > 1 && col_stride == 1 && mixture.from_stride == 1) {
    for (Index row = 0; row < rows; ++row)
      for_each_vector<false>(to + row * row_stride, cols,
                             [&](Index i, auto read) { return total(row, i, read); });
    return;
  }
  for (Index col = 0; col < cols; ++col) {
    for (Index row = 0; row < rows; ++row)
      to[row * row_stride + col * col_stride] =
          total(row, col * mixture.from_stride, [](const T* at) { return *at; });
  }
}

template <class T>
void mix(const Mixture& mixture) {
  mixture.tap_count == 2 ? mix_rows<T, 2>(mixture) : mix_rows<T, 0>(mixture);
}

}  // namespace

Mix mix_for(kbay_dtype dtype) { return dtype == KBAY_F64 ? mix<double> : mix<float>; }

}  // namespace kbay::cpu::KBAY_ISA
