// Exponentials and activations in f32. The polynomials are weighted minimax fits.
#pragma once

#include <numbers>

#include "simd/vector.hpp"

namespace kbay::cpu::KBAY_ISA {

// Both propagate a NaN in x: xsimd's max and min return their first operand on x86 if either is
// NaN, and return NaN on Arm.
KBAY_INLINE Floats at_least(Floats x, float floor) { return xsimd::max(x, Floats(floor)); }
KBAY_INLINE Floats at_most(Floats x, float ceiling) { return xsimd::min(x, Floats(ceiling)); }

/// Horner's rule. The coefficients start with the constant term.
template <class... Higher>
KBAY_INLINE Floats polynomial(Floats x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return lowest;
  } else {
    return xsimd::fma(polynomial(x, higher...), x, Floats(lowest));
  }
}

/// 2^f for |f| <= 0.5, within 1e-7.
KBAY_INLINE Floats exp2_fraction(Floats f) {
  return polynomial(f, 1.0F, 0.693146978F, 0.24022242F, 0.0555073375F, 0.00967151533F,
                    0.00132647348F);
}

// Adding this rounds a float to an integer, and leaves that integer's biased exponent in the low
// bits.
constexpr float kRounder = 0x1.8p23F + 127;

/// 2^n from n + kRounder. It is 0 at n = -127, and infinite at n = 128.
KBAY_INLINE Floats power_of_two(Floats rounded) {
  return xsimd::bitwise_cast<float>(xsimd::bitwise_cast<std::uint32_t>(rounded) << 23);
}

/// For t in [-127.5, 128.5].
KBAY_INLINE Floats exp2(Floats t) {
  const Floats rounded = t + kRounder;
  return exp2_fraction(t - (rounded - kRounder)) * power_of_two(rounded);
}

KBAY_INLINE Floats exp(Floats input) {
  constexpr float kLog2E = std::numbers::log2e_v<float>;
  constexpr float kLn2High = 0.693359375F;  // few bits, so that n times it is exact
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  const Floats x = at_most(at_least(input, -105), 89);
  const Floats n = xsimd::fma(x, Floats(kLog2E), Floats(kRounder)) - kRounder;
  const Floats rest = xsimd::fnma(n, Floats(kLn2Low), xsimd::fnma(n, Floats(kLn2High), x));
  // 2^n is applied as two factors, so that both subnormals and the largest floats are reachable.
  const Floats first = xsimd::fma(n, Floats(0.5F), Floats(kRounder));
  const Floats second = (n - (first - kRounder)) + kRounder;
  return exp2_fraction(rest * kLog2E) * power_of_two(first) * power_of_two(second);
}

KBAY_INLINE Floats sigmoid(Floats x) { return 1.0F / (1.0F + exp(-x)); }

/// 1 / (1 + 2^t) for t up to 128.5, where it is 0.
KBAY_INLINE Floats gate(Floats exponent) {
  // 2^f as a ratio of quadratics, within 5e-7. Its division is merged with the sigmoid's.
  constexpr float kEven = 25.0390878F;
  constexpr float kOdd = 8.67783234F;
  const Floats t = at_least(exponent, -100);
  const Floats rounded = t + kRounder;
  const Floats f = t - (rounded - kRounder);
  const Floats even = xsimd::fma(f, f, Floats(kEven));
  const Floats above = xsimd::fma(f, Floats(kOdd), even);
  const Floats below = xsimd::fnma(f, Floats(kOdd), even);
  return below / xsimd::fma(above, power_of_two(rounded), below);
}

KBAY_INLINE Floats silu(Floats x) {
  return x * gate(at_most(x * -std::numbers::log2e_v<float>, 128));
}

/// m / (m + 2) with m = exp(2|x|) - 1, which is computed without cancellation.
KBAY_INLINE Floats tanh(Floats x) {
  const Floats t = at_most(xsimd::abs(x), 10) * (2 * std::numbers::log2e_v<float>);
  const Floats rounded = t + kRounder;
  const Floats f = t - (rounded - kRounder);
  const Floats scale = power_of_two(rounded);
  const Floats m = xsimd::fma(polynomial(f, 0.693147188F, 0.240226498F, 0.0555035743F,
                                         0.00961823749F, 0.00133907381F, 0.000154035172F),
                              f * scale, scale - 1.0F);
  return xsimd::copysign(m / (m + 2.0F), x);
}

/// x / (1 + exp(-2u)), which equals x (1 + tanh u) / 2.
KBAY_INLINE Floats gelu_tanh(Floats input) {
  constexpr double kLinear =
      -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi * std::numbers::log2e;
  // Here the exponent rounds to 128, so the divisor is infinite and the result is 0.
  constexpr float kFloor = -10.06F;
  const Floats x = at_least(input, kFloor);
  return x * gate(x * polynomial(x * x, static_cast<float>(kLinear),
                                 static_cast<float>(kLinear * 0.044715)));
}

KBAY_INLINE Floats gelu_tanh_slope(Floats input) {
  constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Floats x = at_most(at_least(input, -10.06F), 9);
  const Floats square = x * x;
  const Floats twice_u =
      x * polynomial(square, static_cast<float>(kLinear), static_cast<float>(kLinear * 0.044715));
  const Floats open = 1.0F / (1.0F + exp2(twice_u * -std::numbers::log2e_v<float>));
  const Floats rise = x * polynomial(square, static_cast<float>(kLinear),
                                     static_cast<float>(3 * kLinear * 0.044715));
  return open * xsimd::fma(1.0F - open, rise, Floats(1.0F));
}

/// The normal CDF Phi(-a) for a in [0, 14], from a polynomial for its log2, which avoids
/// cancellation. The fit is within 8e-8, and within 6% however small the value. It has to be that
/// close because its error, unlike rounding, does not average out in a network.
KBAY_INLINE Floats normal_tail(Floats a) {
  return exp2(at_least(polynomial(a, -1.0F, -1.15111232F, -0.459129483F, -0.0527728423F,
                                  0.00749882869F, -0.000483182172F, -4.3486205e-05F,
                                  1.08533759e-05F, -7.53393408e-07F, 1.80264372e-08F),
                       -127));
}

KBAY_INLINE Floats gelu(Floats x) {
  const Floats a = at_most(xsimd::abs(x), 14);
  return xsimd::fnma(a, normal_tail(a), at_least(x, 0));
}

KBAY_INLINE Floats gelu_slope(Floats x) {
  constexpr auto kPeak = static_cast<float>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  const Floats a = at_most(xsimd::abs(x), 14);
  const Floats bell = exp2(at_least(a * a * (-0.5F * std::numbers::log2e_v<float>), -127));
  const Floats below_zero = xsimd::fnma(a * kPeak, bell, normal_tail(a));
  return xsimd::select(x < Floats(0.0F), below_zero, 1.0F - below_zero);
}

}  // namespace kbay::cpu::KBAY_ISA
