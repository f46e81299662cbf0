// Reductions of one tile. A row of f32 is summed in short f32 partial sums, which are added in f64.
// All other totals are f64 or i64.
#include <cmath>

#include "simd/vector.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;

// NOLINTBEGIN(misc-redundant-expression): b != b finds NaN
template <Reduction Kind, class T>
KBAY_INLINE T combine(T a, T b) {
  if constexpr (Kind != Reduction::sum) {
    return b != b ? b : ((Kind == Reduction::max ? b > a : b < a) ? b : a);
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
  } else {
    return a + b;
  }
}
// NOLINTEND(misc-redundant-expression)

KBAY_INLINE void fetch_after(const void* values) {
  prefetch(reinterpret_cast<std::uintptr_t>(values) + kPrefetchBytes);
}

/// `count` must be a nonzero multiple of four vectors.
template <Reduction Kind, class T>
KBAY_INLINE T fold_run(const T* values, Index count) {
  using V = Vector<T>;
  const auto join = [](V a, V b) {
    if constexpr (Kind == Reduction::sum) return a + b;
    return Kind == Reduction::max ? xsimd::max(a, b) : xsimd::min(a, b);
  };
  V chains[4];
  unrolled<4>([&](int i) { chains[i] = Kind == Reduction::sum ? V(T{0}) : load(values); });
  typename V::batch_bool_type has_nan(false);
  for (const T* const end = values + count; values != end;) {
    unrolled<4>([&](int i) {
      if (i * sizeof(V) % kCacheLine == 0) fetch_after(values);
      const V next = load(values);
      chains[i] = join(chains[i], next);
      if constexpr (Kind != Reduction::sum) has_nan = has_nan | xsimd::isnan(next);
      values += kWidth<T>;
    });
  }
  const V all = join(join(chains[0], chains[1]), join(chains[2], chains[3]));
  if constexpr (Kind == Reduction::sum) return xsimd::reduce_add(all);
  if (xsimd::any(has_nan)) return std::numeric_limits<T>::quiet_NaN();
  return Kind == Reduction::max ? xsimd::reduce_max(all) : xsimd::reduce_min(all);
}

template <Reduction Kind, class T>
KBAY_INLINE Total<T> fold_row(Total<T> total, const T* values, Index count) {
  Index i = 0;
  if constexpr (std::is_floating_point_v<T>) {
    constexpr Index kLeast = 4 * kWidth<T>;
    while (count - i >= kLeast) {
      const Index run = std::min((count - i) / kLeast, Index{16}) * kLeast;
      const T part = fold_run<Kind>(values + i, run);
      // A sum in f32 may overflow where the total would not. Then the rest is added in f64.
      if (Kind == Reduction::sum && std::isfinite(total) && !std::isfinite(part)) break;
      total = combine<Kind, Total<T>>(total, part);
      i += run;
    }
  }
  for (; i < count; ++i) total = combine<Kind, Total<T>>(total, values[i]);
  return total;
}

template <Reduction Kind, class T>
void fold(void* totals, const void* lanes, const Block& block) {
  const bool whole = block.row_stride == 0 && block.col_stride == 0;
  const Index cols = whole ? block.rows * block.cols : block.cols;
  for (Index row = 0; row < (whole ? 1 : block.rows); ++row) {
    Total<T>* total = static_cast<Total<T>*>(totals) + row * block.row_stride;
    const T* values = static_cast<const T*>(lanes) + row * cols;
    if (block.col_stride == 0) {
      *total = fold_row<Kind>(*total, values, cols);
      continue;
    }
    constexpr Index kPerLine = kCacheLine / sizeof(T);
    const auto add = [&](Index first, Index count) {
#pragma omp simd
      for (Index col = first; col < first + count; ++col)
        total[col] = combine<Kind, Total<T>>(total[col], values[col]);
    };
    Index col = 0;
    for (; col + kPerLine <= cols; col += kPerLine) {
      fetch_after(values + col);
      add(col, kPerLine);
    }
    add(col, cols - col);
  }
}

}  // namespace

Fold fold_for(Reduction reduction, kbay_dtype lane) {
  return visit_lane(lane, [&]<class T>(T) -> Fold {
    if (reduction == Reduction::sum) return fold<Reduction::sum, T>;
    return reduction == Reduction::max ? fold<Reduction::max, T> : fold<Reduction::min, T>;
  });
}

}  // namespace kbay::cpu::KBAY_ISA
