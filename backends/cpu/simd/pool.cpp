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

/// Calls `body(offset)` for each pixel of a window, in reading order.
template <class Body>
KBAY_INLINE void each_tap(const PoolGradientPlane& plane, Index down, Index across, Body body) {
  const auto [top, rows] = plane.taps[0][down];
  const auto [left, columns] = plane.taps[1][across];
  for (Index row = 0; row < rows; ++row) {
    Index offset = ((top + row * plane.dilation[0]) * plane.width + left) * kStep;
    for (Index column = 0; column < columns; ++column, offset += plane.dilation[1] * kStep)
      body(offset);
  }
}

}  // namespace

[[gnu::flatten]] void pool_gradient(const PoolGradientPlane& plane) {
  const PoolGradientPlane at = plane;  // a local copy, which stores cannot alias
  const float* dy = at.dy;
  for (Index down = 0; down < at.positions[0]; ++down) {
    for (Index across = 0; across < at.positions[1]; ++across, dy += kStep) {
      const Floats slope = load(dy);
      const auto add = [&](Index offset, Floats term) {
        store(at.dx + offset, load(static_cast<const float*>(at.dx + offset)) + term);
      };
      if (at.x == nullptr) {
        each_tap(at, down, across, [&](Index offset) { add(offset, slope); });
        continue;
      }
      // The gradient goes to the window's last NaN, or else to its first maximum.
      Floats largest(-HUGE_VALF);
      Floats winner(0.0F);
      Floats tap(0.0F);
      each_tap(at, down, across, [&](Index offset) {
        const Floats x = load(at.x + offset);
        const auto wins = (x > largest) | xsimd::isnan(x);
        largest = xsimd::select(wins, x, largest);
        winner = xsimd::select(wins, tap, winner);
        tap += 1.0F;
      });
      each_tap(at, down, across, [&](Index offset) {
        add(offset, xsimd::select(winner == Floats(0.0F), slope, Floats(0.0F)));
        winner -= 1.0F;
      });
    }
  }
}

PoolRun pool_for(bool averages, Index step) {
  if (step == 1) return averages ? pool<true, 1> : pool<false, 1>;
  if (step == 2) return averages ? pool<true, 2> : pool<false, 2>;
  return nullptr;
}

}  // namespace kbay::cpu::KBAY_ISA
