// Depthwise and small-group convolution and its gradients, vectorized along the channels. Lanes of
// different groups are never combined, so a NaN stays within its group.
#include "simd/vector.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

template <class T>
using LaneNumbers = xsimd::batch<xsimd::as_unsigned_integer_t<T>, typename Vector<T>::arch_type>;

template <class T>
KBAY_INLINE LaneNumbers<T> lane_numbers() {
  static constexpr xsimd::as_unsigned_integer_t<T> kNumbers[] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                                 8, 9, 10, 11, 12, 13, 14, 15};
  return LaneNumbers<T>::load_unaligned(kNumbers);
}

/// `Count` vectors of one result, from `channel` on. A `Partial` one has only `rest` lanes.
template <class Stored, int Count, bool Partial>
struct Block {
  using T = Lane<Stored>;
  using Number = xsimd::as_unsigned_integer_t<T>;
  const DepthwiseLine& line;
  Index result;
  Index channel;
  Index rest = 0;

  KBAY_INLINE auto read(const auto* from) const {
    return Partial ? load_partial(from, rest) : load(from);
  }

  template <class Arrange>
  KBAY_INLINE void add_products(Vector<T>* sums, Index b_offset, Arrange arrange) const {
    const PixelPairs across = line.across[result];
    for (Index row = 0; row < line.down.count; ++row) {
      Index a = line.down.a + across.a + row * line.a_steps[0] + channel;
      Index b = line.down.b + across.b + row * line.b_steps[0] + channel + b_offset;
      for (Index left = across.count; left > 0;
           --left, a += line.a_steps[1], b += line.b_steps[1]) {
        unrolled<Count>([&](int i) {
          sums[i] =
              xsimd::fma(arrange(read(static_cast<const Stored*>(line.a) + a + i * kWidth<T>)),
                         read(static_cast<const Stored*>(line.b) + b + i * kWidth<T>), sums[i]);
        });
      }
    }
  }

  KBAY_INLINE void write(Vector<T>* sums, Index offset) const {
    unrolled<Count>([&](int i) {
      T* const at =
          static_cast<T*>(line.results) + offset + result * line.channels + channel + i * kWidth<T>;
      if (line.kind == DepthwiseLine::weight_gradient) sums[i] += read(static_cast<const T*>(at));
      Partial ? store_partial(at, sums[i], rest) : store(at, sums[i]);
    });
  }

  /// For the input gradient: in each group, channel `member` gets the sum of dy times its weights.
  KBAY_INLINE void gather_member(Vector<T>* sums, Index member) const {
    Vector<T> terms[Count];
    unrolled<Count>([&](int i) { terms[i] = T{0}; });
    add_products(terms, member * line.member_step, std::identity());
    for (Number apart = 1; apart < static_cast<Number>(line.group); apart *= 2)
      unrolled<Count>(
          [&](int i) { terms[i] += xsimd::swizzle(terms[i], lane_numbers<T>() ^ apart); });
    const auto is_member = xsimd::batch_bool_cast<T>(
        (lane_numbers<T>() & static_cast<Number>(line.group - 1)) == static_cast<Number>(member));
    unrolled<Count>([&](int i) { sums[i] = xsimd::select(is_member, terms[i], sums[i]); });
  }

  KBAY_INLINE void sum() const {
    Vector<T> sums[Count];
    unrolled<Count>([&](int i) { sums[i] = T{0}; });
    if (line.group == 1) {
      add_products(sums, 0, std::identity());
      return write(sums, 0);
    }
    for (Index member = 0; member < line.group; ++member) {
      const LaneNumbers<T> source =
          (lane_numbers<T>() & ~static_cast<Number>(line.group - 1)) | static_cast<Number>(member);
      const auto spread = [&](Vector<T> a) { return xsimd::swizzle(a, source); };
      if (line.kind == DepthwiseLine::input_gradient) {
        gather_member(sums, member);
        continue;
      }
      const bool is_forward = line.kind == DepthwiseLine::forward;
      add_products(sums, is_forward ? member * line.member_step : 0, spread);
      if (is_forward) continue;
      write(sums, member * line.member_step);
      unrolled<Count>([&](int i) { sums[i] = T{0}; });
    }
    if (line.kind != DepthwiseLine::weight_gradient) write(sums, 0);
  }
};

template <class Stored>
KBAY_INLINE void sum_result(const DepthwiseLine& line, Index result, Index channel) {
  constexpr Index kStep = kWidth<Lane<Stored>>;
  for (; channel + 4 * kStep <= line.channels; channel += 4 * kStep)
    Block<Stored, 4, false>{line, result, channel}.sum();
  for (; channel + 2 * kStep <= line.channels; channel += 2 * kStep)
    Block<Stored, 2, false>{line, result, channel}.sum();
  for (; channel + kStep <= line.channels; channel += kStep)
    Block<Stored, 1, false>{line, result, channel}.sum();
  if (channel < line.channels)
    Block<Stored, 1, true>{line, result, channel, line.channels - channel}.sum();
}

/// `Pixels` results that have the same taps, so that each weight is loaded once for all. Returns
/// the number of channels done.
template <class Stored, int Pixels>
[[gnu::noinline, gnu::flatten]] Index sum_pixels(const DepthwiseLine& shared, Index result) {
  using T = Lane<Stored>;
  constexpr Index kStep = kWidth<T>;
  const DepthwiseLine line = shared;
  const PixelPairs across = line.across[result];
  const Index spacing = line.across[result + 1].a - across.a;
  Index channel = 0;
  for (; channel + 2 * kStep <= line.channels; channel += 2 * kStep) {
    Vector<T> sums[2 * Pixels];
    unrolled<2 * Pixels>([&](int i) { sums[i] = T{0}; });
    // The hardware prefetcher cannot follow this order of accesses.
    if (line.destination != 0) {
      const Index next =
          line.down.a + across.a + (line.down.count - 1) * line.a_steps[0] + line.a_ahead + channel;
      unrolled<Pixels * ceil_div(2 * kStep * sizeof(Stored), kCacheLine)>([&](int i) {
        const Index skip = i / Pixels * kCacheLine;
        prefetch(reinterpret_cast<std::uintptr_t>(line.a) +
                 (next + i % Pixels * spacing) * sizeof(Stored) + skip);
        prefetch(line.destination +
                 ((result + i % Pixels) * line.channels + channel) * sizeof(Stored) + skip);
      });
    }
    for (Index row = 0; row < line.down.count; ++row) {
      const Stored* a = static_cast<const Stored*>(line.a) + line.down.a + across.a +
                        row * line.a_steps[0] + channel;
      const Stored* b = static_cast<const Stored*>(line.b) + line.down.b + across.b +
                        row * line.b_steps[0] + channel;
      for (Index tap = 0; tap < across.count; ++tap) {
        const Stored* const weight = b + tap * line.b_steps[1];
        const Vector<T> weights[] = {load(weight), load(weight + kStep)};
        const Stored* const first = a + tap * line.a_steps[1];
        unrolled<2 * Pixels>([&](int i) {
          sums[i] =
              xsimd::fma(load(first + i / 2 * spacing + i % 2 * kStep), weights[i % 2], sums[i]);
        });
      }
    }
    T* const results = static_cast<T*>(line.results) + result * line.channels + channel;
    unrolled<2 * Pixels>(
        [&](int i) { store(results + i / 2 * line.channels + i % 2 * kStep, sums[i]); });
  }
  return channel;
}

/// How many results from this one on, up to `most`, apply the same taps to evenly spaced pixels.
KBAY_INLINE Index alike_results(const DepthwiseLine& line, Index result, Index most) {
  if (line.group != 1 || line.kind == DepthwiseLine::weight_gradient) return 1;
  const PixelPairs* const pairs = line.across + result;
  Index count = 1;
  while (count < most && result + count < line.length && pairs[count].count == pairs->count &&
         pairs[count].b == pairs->b && pairs[count].a - pairs->a == count * (pairs[1].a - pairs->a))
    ++count;
  return count;
}

template <class Stored>
[[gnu::flatten]] void sum_line(const DepthwiseLine& shared) {
  constexpr decltype(&sum_pixels<Stored, 2>) kByCount[] = {nullptr,
                                                           nullptr,
                                                           nullptr,
                                                           sum_pixels<Stored, 3>,
                                                           sum_pixels<Stored, 4>,
                                                           sum_pixels<Stored, 5>,
                                                           sum_pixels<Stored, 6>};
  const DepthwiseLine line = shared;  // a local copy, which stores cannot alias
  for (Index result = 0; result < line.length;) {
    const Index count = alike_results(line, result, std::ssize(kByCount) - 1);
    const Index done = kByCount[count] == nullptr ? 0 : kByCount[count](shared, result);
    for (const Index end = result + count; result < end; ++result)
      sum_result<Stored>(line, result, done);
  }
}

}  // namespace

Depthwise depthwise_for(kbay_dtype dtype) {
  return visit_float(dtype, []<class Stored>(Stored) -> Depthwise { return sum_line<Stored>; });
}

}  // namespace kbay::cpu::KBAY_ISA
