// Pooling for windows that do not touch the padding.
#include <cmath>

#include "simd/vector.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

constexpr Index kStep = kWidth<float>;

/// Loads `count` elements that are `Step` apart, and reads nothing past the last.
template <int Step, int... Lane>
KBAY_INLINE Floats spaced(const float* from, Index count, std::integer_sequence<int, Lane...>) {
  if constexpr (Step == 1) {
    return count == kStep ? load(from) : load_partial(from, count);
  } else if (count == kStep) {
    return __builtin_shufflevector(load(from).data, load(from + kStep - 1).data,
                                   2 * Lane + (2 * Lane < kStep ? 0 : 1)...);
  } else {
    const Index span = 2 * count - 1;
    const Floats high = span > kStep ? load_partial(from + kStep, span - kStep) : Floats(0.0F);
    return __builtin_shufflevector(load_partial(from, std::min(span, kStep)).data, high.data,
                                   2 * Lane...);
  }
}

template <bool Averages, int Step>
[[gnu::flatten]] void pool(const Windows& shared) {
  const Windows windows = shared;  // a local copy, which stores cannot alias
  const auto combined = [&](const float* corner, Index count) {
    Floats total(Averages ? 0 : -HUGE_VALF);
    for (Index tap = 0; tap < windows.tap_count; ++tap) {
      const float* const from = corner + windows.taps[tap];
      unrolled<Step>([&](int part) {
        prefetch(reinterpret_cast<std::uintptr_t>(from) + windows.ahead * sizeof(float) +
                 part * sizeof(Floats));
      });
      const Floats value = spaced<Step>(from, count, std::make_integer_sequence<int, kStep>{});
      total = Averages ? total + value
                       : xsimd::select(xsimd::isnan(total) | (total > value), total, value);
    }
    return Averages ? total / static_cast<float>(windows.tap_count) : total;
  };
  for (Index run = 0; run < windows.runs; ++run) {
    const float* const image = windows.image + run * windows.image_stride;
    float* const results = windows.results + run * windows.result_stride;
    Index i = 0;
    if (windows.streams &&
        (reinterpret_cast<std::uintptr_t>(results) | windows.length * sizeof(float)) % kCacheLine ==
            0) {
      for (; i < windows.length; i += kStep) stream(results + i, combined(image + i * Step, kStep));
    }
    for (; i + kStep <= windows.length; i += kStep)
      store(results + i, combined(image + i * Step, kStep));
    if (const Index rest = windows.length - i; rest > 0)
      store_partial(results + i, combined(image + i * Step, rest), rest);
  }
}

}  // namespace

PoolRun pool_for(bool averages, Index step) {
  if (step == 1) return averages ? pool<true, 1> : pool<false, 1>;
  if (step == 2) return averages ? pool<true, 2> : pool<false, 2>;
  return nullptr;
}

}  // namespace kbay::cpu::KBAY_ISA
