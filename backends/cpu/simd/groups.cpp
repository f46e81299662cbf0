// The passes of group norm. In f64 the squares of f32 neither overflow nor underflow.
#include "simd/each_vector.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

void add_moments(double* __restrict sums, double* __restrict squares, const double* centres,
                 const float* x, Index rows, Index cols, bool by_column) {
  if (by_column) {
    for (Index row = 0; row < rows; ++row, x += cols) {
#pragma omp simd
      for (Index col = 0; col < cols; ++col) {
        const double deviation = x[col] - centres[col];
        sums[col] += deviation;
        squares[col] += deviation * deviation;
      }
    }
    return;
  }
  // Enough separate sums to hide the latency of an addition.
  constexpr Index kChains = 4 * kWidth<double>;
  double own_sums[kChains] = {};
  double own_squares[kChains] = {};
  const auto add = [&, centre = *centres](Index count) __attribute__((always_inline)) {
#pragma omp simd
    for (Index i = 0; i < count; ++i) {
      const double deviation = x[i] - centre;
      own_sums[i] += deviation;
      own_squares[i] += deviation * deviation;
    }
  };
  Index left = rows * cols;
  for (; left >= kChains; left -= kChains, x += kChains) add(kChains);
  add(left);
  for (Index i = 0; i < kChains; ++i) {
    *sums += own_sums[i];
    *squares += own_squares[i];
  }
}

/// One vector of statistics in f32. The mean has two parts, since it may be far from zero.
struct Standardizer {
  Floats centre;
  Floats rest;
  Floats factor;

  KBAY_INLINE Standardizer(const double* means, const double* factors, Index step) {
    float lanes[3][kWidth<float>];
    for (Index i = 0; i < kWidth<float>; ++i) {
      lanes[0][i] = static_cast<float>(means[i * step]);
      lanes[1][i] = static_cast<float>(means[i * step] - lanes[0][i]);
      lanes[2][i] = static_cast<float>(factors[i * step]);
    }
    centre = load(+lanes[0]);
    rest = load(+lanes[1]);
    factor = load(+lanes[2]);
  }

  /// Whether f32 can neither overflow nor underflow.
  [[nodiscard]] KBAY_INLINE bool is_safe() const {
    return xsimd::all((factor > Floats(1e-25F)) & (factor < Floats(1e25F)));
  }
  KBAY_INLINE Floats operator()(Floats x) const { return ((x - centre) - rest) * factor; }
};

[[gnu::flatten]] void standardize(float* out, const double* means, const double* factors,
                                  const float* x, Index rows, Index cols, bool by_column) {
  constexpr Index kStep = kWidth<float>;
  const auto in_f64 = [&](Index place, Index statistic) {
    out[place] = static_cast<float>((x[place] - means[statistic]) * factors[statistic]);
  };
  if (!by_column) {
    const Standardizer quick(means, factors, 0);
    if (quick.is_safe())
      return for_each_vector<false>(out, rows * cols,
                                    [&](Index i, auto read) { return quick(read(x + i)); });
    for (Index i = 0; i < rows * cols; ++i) in_f64(i, 0);
    return;
  }
  Index col = 0;
  for (; col + kStep <= cols; col += kStep) {
    const Standardizer quick(means + col, factors + col, 1);
    if (!quick.is_safe()) break;
    for (Index place = col; place < rows * cols; place += cols)
      store(out + place, quick(load(x + place)));
  }
  for (Index row = 0; col < cols && row < rows; ++row) {
    for (Index i = col; i < cols; ++i) in_f64(row * cols + i, i);
  }
}

}  // namespace

GroupKernels group_kernels() { return {add_moments, standardize}; }

}  // namespace kbay::cpu::KBAY_ISA
