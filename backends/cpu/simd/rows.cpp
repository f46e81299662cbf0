// The passes of softmax and attention.

#include <cmath>
#include <utility>

#include "simd/activations.hpp"
#include "simd/row_passes.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

constexpr Index kStep = kWidth<float>;

/// exp(x) for x <= 0. It flushes subnormal results to 0, so that masked scores do not cause slow
/// subnormal arithmetic.
KBAY_INLINE Floats exp_nonpositive(Floats x) {
  return exp2(at_least(x * std::numbers::log2e_v<float>, -127));
}

[[gnu::flatten]] float largest(const float* in, Index count, MemoryHints* hints) {
  Floats first(-HUGE_VALF);
  Floats second = first;
  each_vector<float>(count, -HUGE_VALF, hints, [&](auto read, auto) {
    first = xsimd::max(std::exchange(second, first), read(in));
  });
  return xsimd::reduce_max(xsimd::max(first, second));
}

[[gnu::flatten]] double exponentiate(float* out, const float* in, Index count, float shift,
                                     MemoryHints* hints) {
  double total = 0;
  each_run<float>(count, [&](Index start, Index run) {
    Floats sum(0.0F);
    each_vector<float>(run, -HUGE_VALF, hints, [&](auto read, auto write) {
      const Floats term = exp_nonpositive(read(in + start) - shift);
      if (out != nullptr) write(out + start, term);
      sum += term;
    });
    total += xsimd::reduce_add(sum);
  });
  return total;
}

[[gnu::flatten]] void affine(float* out, const float* in, Index count, float shift, float factor,
                             float offset, MemoryHints* hints) {
  each_vector<float, true>(count, 0, hints, [&](auto read, auto write) {
    write(out, xsimd::fma(read(in) - shift, Floats(factor), Floats(offset)));
  });
}

[[gnu::flatten]] void softmax_back(float* gradient, const float* weights, Index count) {
  const auto expected = static_cast<float>(sum_of_products(gradient, weights, count));
  each_vector<float>(count, 0, [&](auto read, auto write) {
    write(gradient, read(weights) * (read(gradient) - expected));
  });
}

[[gnu::flatten]] void softmax_of_columns(float* values, Index pitch, Index rows, Index cols,
                                         bool is_log) {
  for (float* first = values; first < values + cols; first += kStep) {
    const auto each_row = [&](auto body) {
      for (float* at = first; at < first + rows * pitch; at += pitch) body(at);
    };
    Floats most(-HUGE_VALF);
    each_row([&](float* at) { most = xsimd::max(most, load(at)); });
    Floats total(0.0F);
    each_row([&](float* at) {
      const Floats shifted = load(at) - most;
      const Floats term = exp_nonpositive(shifted);
      store(at, is_log ? shifted : term);
      total += term;
    });
    const Floats last = is_log ? xsimd::log(total) : 1.0F / total;
    each_row([&](float* at) { store(at, is_log ? load(at) - last : load(at) * last); });
  }
}

void hide(float* scores, const std::int32_t* flags, Index count) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) scores[i] = flags[i] != 0 ? scores[i] : -HUGE_VALF;
}

[[gnu::flatten]] void online_softmax(const ScoreBlock& block) {
  const Index keys = block.keys;
  const Index pitch = block.pitch;
  for (Index query = 0; query < block.queries; query += kStep) {
    float* const scores = block.scores + query;
    const Floats before = load(block.largest + query);
    Floats most = before;
    for (Index key = 0; key < keys; ++key) most = xsimd::max(most, load(scores + key * pitch));
    Floats total(0.0F);
    for (Index key = 0; key < keys; ++key) {
      const Floats weight = exp_nonpositive(load(scores + key * pitch) - most);
      store(scores + key * pitch, weight);
      total += weight;
    }
    const Floats rescale = exp_nonpositive(before - most);
    store(block.largest + query, most);
    store(block.totals + query, xsimd::fma(load(block.totals + query), rescale, total));
    for (Index row = 0; row < block.sum_rows; ++row) {
      float* const sums = block.sums + row * pitch + query;
      store(sums, load(sums) * rescale);
    }
  }
}

}  // namespace

RowKernels row_kernels() {
  return {largest, exponentiate, affine, softmax_back, softmax_of_columns, hide, online_softmax};
}

}  // namespace kbay::cpu::KBAY_ISA
