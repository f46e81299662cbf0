// Layer norm and RMS norm of one row, forward and backward.
#include <cmath>
#include <limits>

#include "simd/row_passes.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

struct Moments {
  double mean = 0;
  double square = 0;
};

/// The mean and the mean square of in * prescale - centre.
template <class T>
KBAY_INLINE Moments moments(const T* in, Index count, T prescale, T centre, MemoryHints* hints) {
  Moments found;
  each_run<T>(count, [&](Index start, Index run) {
    Vector<T> sum(T{0});
    Vector<T> squares(T{0});
    each_vector<T>(run, prescale == 1 ? centre : centre / prescale, hints, [&](auto read, auto) {
      const Vector<T> x = xsimd::fms(read(in + start), Vector<T>(prescale), Vector<T>(centre));
      sum += x;
      squares = xsimd::fma(x, x, squares);
    });
    found.mean += xsimd::reduce_add(sum);
    found.square += xsimd::reduce_add(squares);
  });
  return {found.mean / static_cast<double>(count), found.square / static_cast<double>(count)};
}

/// Normalizes a row to a mean square of 1, after subtracting its mean if `centred`.
template <class T>
class RowNormalizer {
 public:
  KBAY_INLINE RowNormalizer(const T* in, Index count, double eps, bool centred,
                            MemoryHints* hints) {
    double variance = 0;
    for (;;) {
      // A large mean has a large rounding error, so the second pass computes the residual mean.
      centre_ = centred ? static_cast<T>(moments(in, count, prescale_, T{0}, hints).mean) : 0;
      const Moments around = moments(in, count, prescale_, centre_, hints);
      const double rest = centred ? around.mean : 0;
      rest_ = static_cast<T>(rest);
      variance = std::max(around.square - rest * rest, 0.0);
      // If the squares overflow or underflow, start again with the row scaled by a power of
      // two.
      const bool overflows = !(around.square <= std::numeric_limits<T>::max());
      const bool underflows =
          variance + eps < (sizeof(T) == 8 ? 0x1p-900 : 0x1p-100) && std::abs(centre_) < 1;
      if (prescale_ != 1 || !(overflows || underflows)) break;
      constexpr auto kLarge = static_cast<T>(sizeof(T) == 8 ? 0x1p600 : 0x1p80);
      prescale_ = overflows ? 1 / kLarge : kLarge;
    }
    if (prescale_ == 1) {
      inverse_deviation = factor_ = static_cast<T>(1 / std::sqrt(variance + eps));
      return;
    }
    const long double scale = prescale_;  // its square is beyond the range of f64
    const long double factor = 1 / __builtin_sqrtl(variance + eps * scale * scale);
    factor_ = static_cast<T>(factor);
    inverse_deviation = static_cast<T>(factor * scale);
  }

  KBAY_INLINE Vector<T> operator()(Vector<T> x) const {
    return (xsimd::fms(x, Vector<T>(prescale_), Vector<T>(centre_)) - rest_) * factor_;
  }

  T inverse_deviation;

 private:
  T prescale_ = 1;
  T centre_;
  T rest_;
  T factor_;
};

template <class T>
[[gnu::flatten]] void normalize(T* out, const T* in, Index count, const T* scale, const T* bias,
                                double eps, bool centred, MemoryHints* hints) {
  const RowNormalizer<T> unit(in, count, eps, centred, hints);
  each_vector<T, true>(count, 0, hints, [&](auto read, auto write) {
    const Vector<T> x = unit(read(in));
    write(out, bias == nullptr ? x * read(scale) : xsimd::fma(x, read(scale), read(bias)));
  });
}

template <class T>
[[gnu::flatten]] void normalize_back(T* dx, T* terms, const T* dy, const T* x, Index count,
                                     const T* scale, double eps, bool centred) {
  const RowNormalizer<T> unit(x, count, eps, centred, nullptr);
  each_vector<T>(count, 0, [&](auto read, auto write) { write(terms, read(dy) * unit(read(x))); });
  const auto mean_with_scale = [&](const T* row) {
    return static_cast<T>(sum_of_products(row, scale, count) / static_cast<double>(count));
  };
  const T along_ones = centred ? mean_with_scale(dy) : 0;
  const T along_unit = mean_with_scale(terms);
  each_vector<T>(count, 0, [&](auto read, auto write) {
    write(dx, (read(dy) * read(scale) - along_ones - unit(read(x)) * along_unit) *
                  unit.inverse_deviation);
  });
}

}  // namespace

NormKernels<float> norms_of_f32() { return {normalize<float>, normalize_back<float>}; }
NormKernels<double> norms_of_f64() { return {normalize<double>, normalize_back<double>}; }

}  // namespace kbay::cpu::KBAY_ISA
