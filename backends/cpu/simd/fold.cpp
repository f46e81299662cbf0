// Reductions of one tile. A row of f32 is summed in short f32 partial sums, which are added in f64.
// All other totals are f64 or i64.
#include <cmath>

#include "simd/each_vector.hpp"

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

template <Reduction Kind, class V>
KBAY_INLINE V join(V a, V b) {
  if constexpr (Kind == Reduction::sum) return a + b;
  return Kind == Reduction::max ? xsimd::max(a, b) : xsimd::min(a, b);
}

/// `count` must be a nonzero multiple of four vectors.
template <Reduction Kind, class T>
KBAY_INLINE T fold_run(const T* values, Index count) {
  using V = Vector<T>;
  V chains[4];
  unrolled<4>([&](int i) { chains[i] = Kind == Reduction::sum ? V(T{0}) : load(values); });
  typename V::batch_bool_type has_nan(false);
  for (const T* const end = values + count; values != end;) {
    unrolled<4>([&](int i) {
      if (i * sizeof(V) % kCacheLine == 0) fetch_after(values);
      const V next = load(values);
      chains[i] = join<Kind>(chains[i], next);
      if constexpr (Kind != Reduction::sum) has_nan = has_nan | xsimd::isnan(next);
      values += kWidth<T>;
    });
  }
  const V all = join<Kind>(join<Kind>(chains[0], chains[1]), join<Kind>(chains[2], chains[3]));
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

/// Reduces up to 16 rows in their own dtype, and then adds them to one row of totals. Returns the
/// number of columns done.
template <Reduction Kind, class T>
KBAY_INLINE Index fold_down(double* totals, const T* values, Index pitch, Index rows, Index cols) {
  using V = Vector<T>;
  Index col = 0;
  for (; col + 2 * kWidth<T> <= cols; col += 2 * kWidth<T>) {
    V parts[2];
    // The sum is not finite if an element is not, which max and min alone could miss.
    V probe(T{0});
    unrolled<2>([&](int i) { probe += parts[i] = load(values + col + i * kWidth<T>); });
    for (Index row = 1; row < rows; ++row) {
      unrolled<2>([&](int i) {
        const V next = load(values + row * pitch + col + i * kWidth<T>);
        parts[i] = join<Kind>(parts[i], next);
        if constexpr (Kind != Reduction::sum) probe += next;
      });
    }
    if (xsimd::any(Kind == Reduction::sum ? !xsimd::isfinite(parts[0] + parts[1])
                                          : xsimd::isnan(probe)))
      break;
    T lanes[2 * kWidth<T>];
    unrolled<2>([&](int i) { store(lanes + i * kWidth<T>, parts[i]); });
#pragma omp simd
    for (Index i = 0; i < 2 * kWidth<T>; ++i)
      totals[col + i] = combine<Kind, double>(totals[col + i], lanes[i]);
  }
  return col;
}

template <Reduction Kind, class T>
KBAY_INLINE void fold_elements(Total<T>* totals, const T* values, Index cols) {
  constexpr Index kPerLine = kCacheLine / sizeof(T);
  const auto add = [&](Index first, Index count) {
#pragma omp simd
    for (Index col = first; col < first + count; ++col)
      totals[col] = combine<Kind, Total<T>>(totals[col], values[col]);
  };
  Index col = 0;
  for (; col + kPerLine <= cols; col += kPerLine) {
    fetch_after(values + col);
    add(col, kPerLine);
  }
  add(col, cols - col);
}

template <Reduction Kind, class T>
void fold_columns(Total<T>* totals, const T* values, Index pitch, Index rows, Index cols) {
  constexpr Index kRows = 16;
  for (Index first = 0; first < rows; first += kRows) {
    const Index count = std::min(kRows, rows - first);
    Index done = 0;
    if constexpr (std::is_floating_point_v<T>)
      done = count > 1 ? fold_down<Kind>(totals, values + first * pitch, pitch, count, cols) : 0;
    for (Index row = first; done < cols && row < first + count; ++row)
      fold_elements<Kind>(totals + done, values + row * pitch + done, cols - done);
  }
}

template <Reduction Kind, class T>
void fold(void* sums, const void* lanes, Index pitch, const Block& block) {
  auto* const totals = static_cast<Total<T>*>(sums);
  const auto* const values = static_cast<const T*>(lanes);
  const auto [rows, cols, row_stride, col_stride, ahead] = block;
  if (row_stride == 0 && col_stride == 0 && (pitch == cols || rows == 1)) {
    *totals = fold_row<Kind>(*totals, values, rows * cols);
  } else if (row_stride == 0 && col_stride != 0) {
    fold_columns<Kind>(totals, values, pitch, rows, cols);
  } else if (constexpr Index kShort = 4 * kWidth<T>;
             row_stride == 1 && col_stride == 0 && cols < kShort) {
    // Short rows are transposed, so that each lane has a row of its own.
    constexpr Index kRows = 64;
    T turned[kShort * kRows];
    for (Index first = 0; first < rows; first += kRows) {
      const Index count = std::min(kRows, rows - first);
      load_for(sizeof(T) == 8 ? KBAY_F64 : KBAY_F32)(turned, kRows, values + first * pitch,
                                                     {cols, count, 1, pitch});
      // A sum stays in f64, so that it does not depend on the row's place among the others.
      const Index step = Kind == Reduction::sum ? 1 : cols;
      for (Index col = 0; col < cols; col += step)
        fold_columns<Kind>(totals + first, turned + col * kRows, kRows, step, count);
    }
  } else {
    for (Index row = 0; row < rows; ++row) {
      Total<T>* const total = totals + row * row_stride;
      col_stride == 0 ? void(*total = fold_row<Kind>(*total, values + row * pitch, cols))
                      : fold_elements<Kind>(total, values + row * pitch, cols);
    }
  }
}

template <class Stored>
void add_rows(const RowSum& shared) {
  using T = Lane<Stored>;
  const RowSum sum = shared;  // a local copy, which stores cannot alias
  auto* const to = static_cast<Stored*>(sum.to);
  const auto total = [&](const Stored* first, Index offset,
                         auto read) __attribute__((always_inline)) {
    auto value = read(first);
    for (Index row = 0; row < sum.row_count; ++row)
      value += read(static_cast<const Stored*>(sum.from) + sum.rows[row] * sum.row_stride + offset);
    return value;
  };
  if (sum.to_stride == 1 && sum.from_stride == 1)
    return for_each_vector<false>(to, sum.length,
                                  [&](Index i, auto read) { return total(to + i, i, read); });
  for (Index i = 0; i < sum.length; ++i)
    to[i * sum.to_stride] =
        static_cast<Stored>(total(to + i * sum.to_stride, i * sum.from_stride,
                                  [](const Stored* at) { return static_cast<T>(*at); }));
}

}  // namespace

AddRows add_rows_for(kbay_dtype dtype) {
  return visit_float(dtype, []<class Stored>(Stored) -> AddRows { return add_rows<Stored>; });
}

Fold fold_for(Reduction reduction, kbay_dtype lane) {
  return visit_lane(lane, [&]<class T>(T) -> Fold {
    if (reduction == Reduction::sum) return fold<Reduction::sum, T>;
    return reduction == Reduction::max ? fold<Reduction::max, T> : fold<Reduction::min, T>;
  });
}

}  // namespace kbay::cpu::KBAY_ISA
