// The passes of group norm. In f64 the squares of f32 neither overflow nor underflow.
#include "simd/vector.hpp"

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

void standardize(float* out, const double* means, const double* factors, const float* x, Index rows,
                 Index cols, bool by_column) {
  if (!by_column) {
    const double mean = *means;
    const double factor = *factors;
#pragma omp simd
    for (Index i = 0; i < rows * cols; ++i) out[i] = static_cast<float>((x[i] - mean) * factor);
    return;
  }
  for (Index row = 0; row < rows; ++row, x += cols, out += cols) {
#pragma omp simd
    for (Index col = 0; col < cols; ++col)
      out[col] = static_cast<float>((x[col] - means[col]) * factors[col]);
  }
}

}  // namespace

GroupKernels group_kernels() { return {add_moments, standardize}; }

}  // namespace kbay::cpu::KBAY_ISA
