// The passes of softmax, the norms and attention.

#include <cfloat>
#include <cmath>
#include <utility>

#include "simd/activations.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

constexpr Index kStep = kWidth<float>;
constexpr float kLaneNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

/// exp(x) for x <= 0. It flushes subnormal results to 0, so that masked scores do not cause slow
/// subnormal arithmetic.
KBAY_INLINE Floats exp_nonpositive(Floats x) {
  return exp2(at_least(x * std::numbers::log2e_v<float>, -127));
}

/// Calls `body(read, write)` for each vector of a row. A partial last vector is padded with
/// `filler`.
template <class Body>
KBAY_INLINE void each_vector(Index count, float filler, Body body) {
  Index i = 0;
  for (; i + kStep <= count; i += kStep) {
    body([i](const float* row) { return load(row + i); },
         [i](float* row, Floats values) { store(row + i, values); });
  }
  if (i == count) return;
  const auto read = [&](const float* row) {
    return xsimd::select(load(+kLaneNumbers) < Floats(static_cast<float>(count - i)),
                         load_partial(row + i, count - i), Floats(filler));
  };
  body(read, [&](float* row, Floats values) { store_partial(row + i, values, count - i); });
}

/// The same, with prefetching by `hints`. Only the `Last` pass may use non-temporal stores.
template <bool Last = false, class Body>
KBAY_INLINE void each_vector(Index count, float filler, MemoryHints* hints, Body body) {
  if (hints == nullptr) return each_vector(count, filler, body);
  const MemoryHints own = *hints;  // a local copy, which stores cannot alias
  std::uintptr_t next = own.next;
  const auto fetching = [&](auto read, auto write) {
    prefetch(std::exchange(next, next + own.step));
    body(read, write);
  };
  if (Last && own.streams) {
    for (Index i = 0; i < count; i += kStep)
      fetching([i](const float* row) { return load(row + i); },
               [i](float* row, Floats values) { stream(row + i, values); });
  } else {
    each_vector(count, filler, fetching);
  }
  hints->next = next;
}

/// Calls `body(start, count)` for runs that are short enough to add up in f32.
template <class Body>
KBAY_INLINE void each_run(Index count, Body body) {
  constexpr Index kRun = 32 * kStep;
  for (Index start = 0; start < count; start += kRun) body(start, std::min(kRun, count - start));
}

[[gnu::flatten]] float largest(const float* in, Index count, MemoryHints* hints) {
  Floats first(-HUGE_VALF);
  Floats second = first;
  each_vector(count, -HUGE_VALF, hints,
              [&](auto read, auto) { first = xsimd::max(std::exchange(second, first), read(in)); });
  return xsimd::reduce_max(xsimd::max(first, second));
}

[[gnu::flatten]] double exponentiate(float* out, const float* in, Index count, float shift,
                                     MemoryHints* hints) {
  double total = 0;
  each_run(count, [&](Index start, Index run) {
    Floats sum(0.0F);
    each_vector(run, -HUGE_VALF, hints, [&](auto read, auto write) {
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
  each_vector<true>(count, 0, hints, [&](auto read, auto write) {
    write(out, xsimd::fma(read(in) - shift, Floats(factor), Floats(offset)));
  });
}

struct Moments {
  double mean = 0;
  double square = 0;
};

/// The mean and the mean square of in * prescale - centre.
KBAY_INLINE Moments moments(const float* in, Index count, float prescale, float centre,
                            MemoryHints* hints) {
  Moments found;
  each_run(count, [&](Index start, Index run) {
    Floats sum(0.0F);
    Floats squares(0.0F);
    each_vector(run, prescale == 1 ? centre : centre / prescale, hints, [&](auto read, auto) {
      const Floats x = xsimd::fms(read(in + start), Floats(prescale), Floats(centre));
      sum += x;
      squares = xsimd::fma(x, x, squares);
    });
    found.mean += xsimd::reduce_add(sum);
    found.square += xsimd::reduce_add(squares);
  });
  return {found.mean / static_cast<double>(count), found.square / static_cast<double>(count)};
}

/// Normalizes a row to a mean square of 1, after subtracting its mean if `centred`.
class RowNormalizer {
 public:
  KBAY_INLINE RowNormalizer(const float* in, Index count, double eps, bool centred,
                            MemoryHints* hints) {
    double variance = 0;
    for (;;) {
      // A large mean has a large rounding error, so the second pass computes the residual mean.
      centre_ = centred ? static_cast<float>(moments(in, count, prescale_, 0, hints).mean) : 0;
      const Moments around = moments(in, count, prescale_, centre_, hints);
      const double rest = centred ? around.mean : 0;
      rest_ = static_cast<float>(rest);
      variance = std::max(around.square - rest * rest, 0.0);
      // If the squares overflow or underflow f32, start again with the row scaled by a power of
      // two.
      const bool overflows = !(around.square <= FLT_MAX);
      const bool underflows = variance + eps < 0x1p-100 && std::abs(centre_) < 1;
      if (prescale_ != 1 || !(overflows || underflows)) break;
      prescale_ = overflows ? 0x1p-80F : 0x1p80F;
    }
    const double factor = 1 / std::sqrt(variance + eps * prescale_ * prescale_);
    factor_ = static_cast<float>(factor);
    inverse_deviation = static_cast<float>(factor * prescale_);
  }

  KBAY_INLINE Floats operator()(Floats x) const {
    return (xsimd::fms(x, Floats(prescale_), Floats(centre_)) - rest_) * factor_;
  }

  float inverse_deviation;

 private:
  float prescale_ = 1;
  float centre_;
  float rest_;
  float factor_;
};

/// The dot product of a and b.
KBAY_INLINE double sum_of_products(const float* a, const float* b, Index count) {
  double total = 0;
  each_run(count, [&](Index start, Index run) {
    Floats sum(0.0F);
    each_vector(run, 0,
                [&](auto read, auto) { sum = xsimd::fma(read(a + start), read(b + start), sum); });
    total += xsimd::reduce_add(sum);
  });
  return total;
}

[[gnu::flatten]] void normalize(float* out, const float* in, Index count, const float* scale,
                                const float* bias, double eps, bool centred, MemoryHints* hints) {
  const RowNormalizer unit(in, count, eps, centred, hints);
  each_vector<true>(count, 0, hints, [&](auto read, auto write) {
    const Floats x = unit(read(in));
    write(out, bias == nullptr ? x * read(scale) : xsimd::fma(x, read(scale), read(bias)));
  });
}

[[gnu::flatten]] void normalize_back(float* dx, float* terms, const float* dy, const float* x,
                                     Index count, const float* scale, double eps, bool centred) {
  const RowNormalizer unit(x, count, eps, centred, nullptr);
  each_vector(count, 0, [&](auto read, auto write) { write(terms, read(dy) * unit(read(x))); });
  const auto mean_with_scale = [&](const float* row) {
    return static_cast<float>(sum_of_products(row, scale, count) / static_cast<double>(count));
  };
  const float along_ones = centred ? mean_with_scale(dy) : 0;
  const float along_unit = mean_with_scale(terms);
  each_vector(count, 0, [&](auto read, auto write) {
    write(dx, (read(dy) * read(scale) - along_ones - unit(read(x)) * along_unit) *
                  unit.inverse_deviation);
  });
}

[[gnu::flatten]] void softmax_back(float* gradient, const float* weights, Index count) {
  const auto expected = static_cast<float>(sum_of_products(gradient, weights, count));
  each_vector(count, 0, [&](auto read, auto write) {
    write(gradient, read(weights) * (read(gradient) - expected));
  });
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
  return {largest,        exponentiate, affine, normalize,
          normalize_back, softmax_back, hide,   online_softmax};
}

}  // namespace kbay::cpu::KBAY_ISA
