// Reductions of one tile. A row of f32 is summed in f32 in many short chains, and all else in f64.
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

template <Reduction Kind, class T>
KBAY_INLINE Total<T> fold_row(Total<T> total, const T* values, Index count) {
  constexpr Index kChains = 4 * kWidth<T>;
  Index i = 0;
  if (count >= kChains) {
    T chains[kChains];
    std::memcpy(chains, values, sizeof chains);
    for (i = kChains; i + kChains <= count; i += kChains) {
#pragma omp simd
      for (Index j = 0; j < kChains; ++j) chains[j] = combine<Kind>(chains[j], values[i + j]);
    }
#pragma omp simd
    for (Index j = 0; j < kWidth<T>; ++j) {
      chains[j] =
          combine<Kind>(combine<Kind>(chains[j], chains[j + kWidth<T>]),
                        combine<Kind>(chains[j + 2 * kWidth<T>], chains[j + 3 * kWidth<T>]));
    }
    Total<T> longer = total;
    for (Index j = 0; j < kWidth<T>; ++j) longer = combine<Kind, Total<T>>(longer, chains[j]);
    // A chain of f32 may overflow where the total would not. Then the row is added again, in f64.
    const bool overflowed =
        Kind == Reduction::sum && std::isfinite(total) && !std::isfinite(longer);
    if (overflowed) {
      i = 0;
    } else {
      total = longer;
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
#pragma omp simd
    for (Index col = 0; col < cols; ++col)
      total[col] = combine<Kind, Total<T>>(total[col], values[col]);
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
