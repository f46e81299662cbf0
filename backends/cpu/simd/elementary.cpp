#include "simd/elementary.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

using Mask = Floats::batch_bool_type;
constexpr Index kLanes = kWidth<float>;

/// The elements of a vector, for loops that the compiler vectorizes in f64.
struct Lanes {
  float at[kLanes];

  Lanes() = default;
  explicit Lanes(Floats x) { store(+at, x); }
  [[nodiscard]] Floats vector() const { return load(+at); }
};

/// Returns `quick`, with the lanes that `hard` marks recomputed by the scalar function `exact`.
template <class Exact>
KBAY_INLINE Floats with_scalar_fallback(Floats quick, Mask hard, Floats a, Floats b, Exact exact) {
  if (xsimd::none(hard)) return quick;
  const Lanes flags(xsimd::select(hard, Floats(1), Floats(0)));
  const Lanes first(a);
  const Lanes second(b);
  Lanes results(quick);
  for (Index i = 0; i < kLanes; ++i) {
    if (flags.at[i] != 0) results.at[i] = exact(first.at[i], second.at[i]);
  }
  return results.vector();
}

/// Range reduction: x as a number of quarter turns plus an angle within +-pi / 4, with that angle's
/// sine and cosine.
struct QuarterTurns {
  // Up to this |x|, the number of quarter turns times kHigh is exact.
  static constexpr float kLargest = 1e6F;

  Words turns;
  Floats sine;
  Floats cosine;
  Mask is_large;

  KBAY_INLINE explicit QuarterTurns(Floats x) : is_large(xsimd::abs(x) > Floats(kLargest)) {
    constexpr double kHigh = 0x1.921fb544p0;  // pi / 2, in two parts
    constexpr double kLow = 0x1.0b4611a626331p-34;
    constexpr double kWhole = 0x1.8p52;  // adding it rounds to an integer
    const Lanes given(x);
    Lanes angles;
    Lanes counts;
#pragma omp simd
    for (Index i = 0; i < kLanes; ++i) {
      const double count = (given.at[i] * (2 * std::numbers::inv_pi) + kWhole) - kWhole;
      angles.at[i] = static_cast<float>((given.at[i] - count * kHigh) - count * kLow);
      counts.at[i] = static_cast<float>(count);
    }
    turns = xsimd::bitwise_cast<std::uint32_t>(counts.vector() + 0x1.8p23F);
    // Taylor series.
    const Floats r = angles.vector();
    sine = r * polynomial(r * r, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880);
    cosine = polynomial(r * r, 1.0F, -0.5F, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800);
  }

  /// sin(x + more * pi / 2).
  [[nodiscard]] KBAY_INLINE Floats sine_after(std::uint32_t more) const {
    const Words total = turns + more;
    const Floats size =
        xsimd::select(xsimd::batch_bool_cast<float>((total & 1U) == Words(0)), sine, cosine);
    return size ^ xsimd::bitwise_cast<float>((total & 2U) << 30);
  }
};

constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

// Beyond +-40 each GELU's gate is 0 or 1, and clamping there avoids inf * 0 = NaN.
double within_gate(double x) { return x < -40 ? -40 : (x > 40 ? 40 : x); }
double normal_gate(double x) { return 0.5 * std::erfc(-x / std::numbers::sqrt2); }
double tanh_gate(double x) {
  return 1 / (1 + std::exp(-2 * kRootTwoOverPi * x * (1 + kGeluCubic * x * x)));
}

Doubles tanh_gate(Doubles x) {
  return 1.0 / (1.0 + exp(-2 * kRootTwoOverPi * x * (1.0 + kGeluCubic * x * x)));
}

Doubles only_where(Doubles::batch_bool_type holds, Doubles x) {
  return xsimd::select(holds, x, Doubles(NAN));
}

// xsimd's erfc loses four digits around 2.1.
Doubles normal_gate(Doubles x) {
  return only_where(xsimd::abs(x) < Doubles(2.5),
                    0.5 * xsimd::erfc(x * (-1 / std::numbers::sqrt2)));
}

/// The first 26 bits of the significand.
Doubles leading_half(Doubles x) {
  return x & xsimd::bitwise_cast<double>(Vector<std::uint64_t>(~0ULL << 27));
}

/// sin(x + more * pi / 2), by a Taylor series around the nearest multiple of pi.
KBAY_INLINE Doubles shifted_sine(Doubles x, double more) {
  // pi in three parts, of which the first two give exact products.
  constexpr double kPi[] = {0x1.921fb544p1, 0x1.0b4611a6p-33, 0x1.3198a2e037073p-68};
  const Doubles halves = xsimd::nearbyint(x * std::numbers::inv_pi + more / 2);
  const Doubles turns = halves - more / 2;
  const Doubles r = ((x - turns * kPi[0]) - turns * kPi[1]) - turns * kPi[2];
  Doubles series(1.0);
  unrolled<10>([&](int i) {
    const double n = 2 * (10 - i);
    series = xsimd::fnma(r * r * (1 / (n * (n + 1))), series, Doubles(1.0));
  });
  const auto is_even = xsimd::nearbyint(halves * 0.5) * 2.0 == halves;
  const Doubles y = xsimd::select(is_even, r, -r) * series;
  // Near 1, a rounding error could take the result beyond it.
  return only_where((xsimd::abs(x) < Doubles(1e5)) & (xsimd::abs(y) < Doubles(1 - 1e-9)), y);
}

/// `log_limit` bounds the logarithm of the result, whose size multiplies the rounding error.
KBAY_INLINE Doubles power(Doubles base, Doubles exponent, double log_limit) {
  const Doubles log_of_result = exponent * xsimd::log(xsimd::abs(base));
  const Doubles size = exp(log_of_result);
  const auto is_negative = base < Doubles(0.0);
  const auto is_even = xsimd::nearbyint(exponent * 0.5) * 2.0 == exponent;
  return only_where((xsimd::abs(log_of_result) < Doubles(log_limit)) &
                        (xsimd::abs(base) > Doubles(1e-300)) &
                        ((!is_negative) | (xsimd::nearbyint(exponent) == exponent)),
                    xsimd::select(is_negative & (!is_even), -size, size));
}

}  // namespace

// xsimd's overflows a little before the true result does.
Floats expm1(Floats x) {
  const Mask is_large = x > Floats(80);
  return xsimd::any(is_large) ? xsimd::select(is_large, exp(x), xsimd::expm1(x)) : xsimd::expm1(x);
}

// xsimd's is infinite for large negative arguments.
Floats acosh(Floats x) { return xsimd::select(x < Floats(1), Floats(NAN), xsimd::acosh(x)); }

Floats sin(Floats x) {
  const QuarterTurns angle(x);
  return with_scalar_fallback(angle.sine_after(0), angle.is_large, x, x,
                              [](float a, float) { return std::sin(a); });
}

Floats cos(Floats x) {
  const QuarterTurns angle(x);
  return with_scalar_fallback(angle.sine_after(1), angle.is_large, x, x,
                              [](float a, float) { return std::cos(a); });
}

Floats tan(Floats x) {
  const QuarterTurns angle(x);
  return with_scalar_fallback(angle.sine_after(0) / angle.sine_after(1), angle.is_large, x, x,
                              [](float a, float) { return std::tan(a); });
}

Floats atan2(Floats y, Floats x) {
  const Floats ratio = y / x;
  const Floats half_turn = xsimd::copysign(Floats(std::numbers::pi_v<float>), y);
  const Mask is_left = xsimd::copysign(Floats(1), x) < Floats(0);
  const Floats angle = xsimd::atan(ratio);
  return with_scalar_fallback(xsimd::select(is_left, angle + half_turn, angle), xsimd::isnan(ratio),
                              y, x, [](float a, float b) { return std::atan2(a, b); });
}

// In f64 the product of b and a quotient below 2^24 is exact, and so is the difference.
Floats fmod(Floats a, Floats b) {
  const Mask is_easy = (xsimd::abs(a / b) < Floats(0x1p24F)) & xsimd::isfinite(b);
  const Lanes dividends(xsimd::select(is_easy, a, Floats(0)));
  const Lanes divisors(xsimd::select(is_easy, b, Floats(1)));
  Lanes rests;
#pragma omp simd
  for (Index i = 0; i < kLanes; ++i) {
    const double divisor = divisors.at[i];
    rests.at[i] = static_cast<float>(
        dividends.at[i] - static_cast<std::int32_t>(dividends.at[i] / divisor) * divisor);
  }
  return with_scalar_fallback(xsimd::copysign(rests.vector(), a), !is_easy, a, b,
                              [](float x, float y) { return std::fmod(x, y); });
}

Floats pow(Floats base, Floats exponent) {
  double bases[kLanes];
  double exponents[kLanes];
  base.store_unaligned(bases);
  exponent.store_unaligned(exponents);
  for (Index i = 0; i < kLanes; i += kWidth<double>)
    store(bases + i, power(load(+bases + i), load(+exponents + i), 200));
  const Floats quick = Floats::load_unaligned(bases);
  return with_scalar_fallback(quick, xsimd::isnan(quick), base, exponent,
                              [](float a, float b) { return std::pow(a, b); });
}

Doubles exp(Doubles x) {
  constexpr double kWhole = 0x1.8p52 + 1023;  // adding it leaves a biased exponent in the low bits
  constexpr double kLn2High = 0x1.62e42feep-1;
  constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
  const Doubles rounded = xsimd::fma(x, Doubles(std::numbers::log2e), Doubles(kWhole));
  const Doubles r = (x - (rounded - kWhole) * kLn2High) - (rounded - kWhole) * kLn2Low;
  // The even and the odd terms of the Taylor series are summed apart, which halves the latency.
  Doubles halves[] = {Doubles(0.0), Doubles(0.0)};
  unrolled<14>([&](auto i) {
    constexpr double kTerm = [] {
      double term = 1;
      for (int n = 2; n <= 13 - decltype(i)::value; ++n) term /= n;
      return term;
    }();
    halves[i % 2] = xsimd::fma(halves[i % 2], r * r, Doubles(kTerm));
  });
  const Doubles scale =
      xsimd::bitwise_cast<double>(xsimd::bitwise_cast<std::uint64_t>(rounded) << 52);
  return only_where(xsimd::abs(x) < Doubles(700.0), xsimd::fma(halves[0], r, halves[1]) * scale);
}

Doubles sin(Doubles x) { return shifted_sine(x, 0); }
Doubles cos(Doubles x) { return shifted_sine(x, 1); }
Doubles tan(Doubles x) { return shifted_sine(x, 0) / shifted_sine(x, 1); }
Doubles acosh(Doubles x) { return only_where(x >= Doubles(1.0), xsimd::acosh(x)); }

// A power that f64 can hold, such as 3^6, has to be exact. Its base has few digits.
Doubles pow(Doubles base, Doubles exponent) {
  return only_where((leading_half(base) != base) & (exponent != Doubles(1.0)),
                    power(base, exponent, 16));
}

Doubles atan2(Doubles y, Doubles x) {
  const Doubles angle = xsimd::atan(y / x);
  const Doubles half_turn = xsimd::copysign(Doubles(std::numbers::pi), y);
  return only_where(x != Doubles(0.0), xsimd::select(x < Doubles(0.0), angle + half_turn, angle));
}

// With a small quotient and b in two parts, both products are exact, and so is the difference.
Doubles fmod(Doubles a, Doubles b) {
  const Doubles quotient = xsimd::trunc(a / b);
  const Doubles high = leading_half(b);
  const Doubles rest = (a - quotient * high) - quotient * (b - high);
  // A quotient that was rounded up leaves the wrong sign.
  return only_where((xsimd::abs(quotient) < Doubles(0x1p24)) & (rest * a > Doubles(0.0)), rest);
}

Doubles gelu(Doubles x) { return x * normal_gate(x); }
Doubles gelu_tanh(Doubles x) { return x * tanh_gate(x); }

Doubles gelu_slope(Doubles x) {
  return normal_gate(x) + 0.5 * kRootTwoOverPi * x * exp(-0.5 * x * x);
}

Doubles gelu_tanh_slope(Doubles x) {
  const Doubles gate = tanh_gate(x);
  return gate * (1.0 + (1.0 - gate) * 2 * kRootTwoOverPi * x * (1.0 + 3 * kGeluCubic * x * x));
}

double gelu(double x) { return (x < -40 ? -40 : x) * normal_gate(within_gate(x)); }
double gelu_tanh(double x) { return (x < -40 ? -40 : x) * tanh_gate(within_gate(x)); }

double gelu_slope(double input) {
  const double x = within_gate(input);
  return normal_gate(x) + 0.5 * kRootTwoOverPi * x * std::exp(-0.5 * x * x);
}

double gelu_tanh_slope(double input) {
  const double x = within_gate(input);
  const double gate = tanh_gate(x);
  return gate * (1 + (1 - gate) * 2 * kRootTwoOverPi * x * (1 + 3 * kGeluCubic * x * x));
}

}  // namespace kbay::cpu::KBAY_ISA
