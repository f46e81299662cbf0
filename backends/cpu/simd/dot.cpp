// Matmul as dot products, vectorized along K.
#include <array>

#include "simd/vector.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

constexpr int kCols = 4;
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kMostRows = 4;
#else
constexpr int kMostRows = 2;
#endif

/// Sums adjacent pairs of lanes: those of `low`, and then those of `high`.
template <class V, int... I>
KBAY_INLINE V pair_sums(V low, V high, std::integer_sequence<int, I...>) {
  return V(__builtin_shufflevector(low.data, high.data, 2 * I...)) +
         V(__builtin_shufflevector(low.data, high.data, 2 * I + 1 ...));
}

/// The horizontal sums of `Count` vectors. The summation order does not depend on `Count`.
template <int Count, int Lanes, class T>
KBAY_INLINE void add_lanes(T* totals, const Vector<T>* sums) {
  if constexpr (Lanes == 1) {
    unrolled<Count>([&](int i) { store(totals + i * kWidth<T>, sums[i]); });
  } else {
    Vector<T> halved[(Count + 1) / 2];
    unrolled<(Count + 1) / 2>([&](int i) {
      halved[i] = pair_sums(sums[2 * i], sums[std::min(2 * i + 1, Count - 1)],
                            std::make_integer_sequence<int, kWidth<T>>{});
    });
    add_lanes<(Count + 1) / 2, Lanes / 2>(totals, +halved);
  }
}

/// Computes `Rows` rows of c, for the columns [first, last).
template <class Stored, int Rows>
[[gnu::flatten]] void dot_rows(const Product& shared, Index first_row, Index first, Index last,
                               PrefetchRange next) {
  using T = Lane<Stored>;
  using V = Vector<T>;
  const Product product = shared;  // a local copy, which stores to c cannot alias
  const T* const a = static_cast<const T*>(product.a) + first_row * product.a_row;
  for (Index first_col = first; first_col < last; first_col += kCols) {
    // Past the end, the last column is computed again.
    const Index cols = std::min<Index>(kCols, last - first_col);
    const Stored* b[kCols];
    unrolled<kCols>([&](Index col) {
      b[col] = static_cast<const Stored*>(product.b) +
               (first_col + std::min(col, cols - 1)) * product.b_panel;
    });
    V sums[Rows * kCols];
    unrolled<Rows * kCols>([&](int i) { sums[i] = V(T{0}); });
    const auto step = [&](Index k, auto read) {
      V rows[Rows];
      unrolled<Rows>([&](int row) { rows[row] = read(a + row * product.a_row + k); });
      unrolled<kCols>([&](int col) {
        const V column = read(b[col] + k);
        unrolled<Rows>([&](int row) {
          sums[row * kCols + col] = xsimd::fma(rows[row], column, sums[row * kCols + col]);
        });
      });
    };
    Index k = 0;
    for (; k + kWidth<T> <= product.depth; k += kWidth<T>) {
      if (next.step != 0) {
        unrolled<ceil_div(kCols * kWidth<T> * sizeof(Stored), kCacheLine)>(
            [&](int i) { prefetch(next.start + i * kCacheLine); });
        next.start += next.step;
      }
      step(k, [](const auto* from) { return load(from); });
    }
    if (k < product.depth)
      step(k, [&](const auto* from) { return load_partial(from, product.depth - k); });

    next.start += next.step * (product.depth - k) / kWidth<T>;

    T totals[round_up(Rows * kCols, kWidth<T>)];
    add_lanes<Rows * kCols, kWidth<T>>(+totals, +sums);
    T* const c = static_cast<T*>(product.c) + first_row * product.c_row + first_col * product.c_col;
    unrolled<kCols>([&](int col) {
      if (col >= cols) return;
      unrolled<Rows>([&](int row) {
        T& to = c[row * product.c_row + col * product.c_col];
        to = product.accumulate ? to + totals[row * kCols + col] : totals[row * kCols + col];
      });
    });
  }
}

template <class Stored>
void dot(const Product& product) {
  static constexpr auto kByRows = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{dot_rows<Stored, I + 1>...};
  }(std::make_integer_sequence<int, kMostRows>{});
  const Index passes = ceil_div(product.rows, kMostRows);
  // The number of columns of b that stay in L1 across the passes over the rows.
  const Index run = passes == 1
                        ? product.cols
                        : kCols * std::max<Index>(1, 512 / std::max<Index>(product.depth, 1));
  constexpr Index kBytes = sizeof(Stored);
  const Index run_bytes = run * product.b_panel * kBytes;
  for (Index col = 0; col < product.cols; col += run) {
    // Each pass prefetches its share of the next columns.
    PrefetchRange next{
        reinterpret_cast<std::uintptr_t>(product.b) + col * product.b_panel * kBytes +
            product.b_ahead,
        product.b_ahead == 0 ? 0 : ceil_div(kCols * kWidth<Lane<Stored>> * kBytes, passes)};
    for (Index row = 0; row < product.rows; next.start += run_bytes / passes) {
      const Index left = product.rows - row;
      const Index rows = left <= kMostRows ? left : std::min<Index>(kMostRows, (left + 1) / 2);
      kByRows[rows - 1](product, row, col, std::min(col + run, product.cols), next);
      row += rows;
    }
  }
}

}  // namespace

Multiply dot_for(kbay_dtype dtype) {
  return visit_float(dtype, []<class Stored>(Stored) -> Multiply { return dot<Stored>; });
}

}  // namespace kbay::cpu::KBAY_ISA
