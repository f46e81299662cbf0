// The sums of a depthwise convolution and of its gradients, with the vectors along the channels.
#include "simd/vector.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

/// `Count` vectors of one result, from `channel` on. A `Partial` one has only `rest` lanes.
template <class Stored, int Count, bool Partial>
KBAY_INLINE void sum_vectors(const DepthwiseLine& line, Index result, Index channel, Index rest) {
  using T = Lane<Stored>;
  const auto read = [&](const auto* from) {
    return Partial ? load_partial(from, rest) : load(from);
  };
  const PixelPairs across = line.across[result];
  T* const to = static_cast<T*>(line.results) + result * line.channels + channel;
  Vector<T> sums[Count];
  unrolled<Count>([&](int i) { sums[i] = T{0}; });
  for (Index row = 0; row < line.down.count; ++row) {
    Index a = line.down.a + across.a + row * line.a_steps[0] + channel;
    Index b = line.down.b + across.b + row * line.b_steps[0] + channel;
    for (Index left = across.count; left > 0; --left, a += line.a_steps[1], b += line.b_steps[1]) {
      unrolled<Count>([&](int i) {
        sums[i] = xsimd::fma(read(static_cast<const Stored*>(line.a) + a + i * kWidth<T>),
                             read(static_cast<const Stored*>(line.b) + b + i * kWidth<T>), sums[i]);
      });
    }
  }
  unrolled<Count>([&](int i) {
    T* const at = to + i * kWidth<T>;
    if (line.accumulate) sums[i] += read(static_cast<const T*>(at));
    Partial ? store_partial(at, sums[i], rest) : store(at, sums[i]);
  });
}

template <class Stored>
[[gnu::flatten]] void sum_line(const DepthwiseLine& shared) {
  constexpr Index kStep = kWidth<Lane<Stored>>;
  const DepthwiseLine line = shared;  // which no store can seem to change
  for (Index result = 0; result < line.length; ++result) {
    Index channel = 0;
    for (; channel + 4 * kStep <= line.channels; channel += 4 * kStep)
      sum_vectors<Stored, 4, false>(line, result, channel, 0);
    for (; channel + 2 * kStep <= line.channels; channel += 2 * kStep)
      sum_vectors<Stored, 2, false>(line, result, channel, 0);
    for (; channel + kStep <= line.channels; channel += kStep)
      sum_vectors<Stored, 1, false>(line, result, channel, 0);
    if (channel < line.channels)
      sum_vectors<Stored, 1, true>(line, result, channel, line.channels - channel);
  }
}

}  // namespace

Depthwise depthwise_for(kbay_dtype dtype) {
  return visit_float(dtype, []<class Stored>(Stored) -> Depthwise { return sum_line<Stored>; });
}

}  // namespace kbay::cpu::KBAY_ISA
