// The functions that the formulas of pointwise_table.inc call, where neither the standard library
// nor xsimd has one that is exact enough or safe to use.
#pragma once

#include <cmath>
#include <ops/random.hpp>

#include "simd/activations.hpp"

namespace kbay::cpu::KBAY_ISA {

using sdk::random_bits;
using std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::ceil,
    std::cos, std::cosh, std::erf, std::exp, std::expm1, std::fabs, std::floor, std::fmod,
    std::isfinite, std::isinf, std::log, std::log1p, std::pow, std::rint, std::sin, std::sinh,
    std::sqrt, std::tan, std::tanh, std::trunc;

// ---- On vectors of f32 ----

Floats expm1(Floats x);
Floats acosh(Floats x);
Floats sin(Floats x);
Floats cos(Floats x);
Floats tan(Floats x);
Floats atan2(Floats y, Floats x);
Floats fmod(Floats a, Floats b);
Floats pow(Floats base, Floats exponent);

// ---- On vectors of f64 ----

// These need be right only for a result of ordinary size, and may give NaN to decline an argument.
// The other elements are computed again with the scalar functions.
Doubles exp(Doubles x);
Doubles sin(Doubles x);
Doubles cos(Doubles x);
Doubles tan(Doubles x);
Doubles acosh(Doubles x);
Doubles atan2(Doubles y, Doubles x);
Doubles fmod(Doubles a, Doubles b);
Doubles pow(Doubles base, Doubles exponent);
Doubles gelu(Doubles x);
Doubles gelu_tanh(Doubles x);
Doubles gelu_slope(Doubles x);
Doubles gelu_tanh_slope(Doubles x);

// ---- On f64 ----

double gelu(double x);
double gelu_tanh(double x);
double gelu_slope(double x);
double gelu_tanh_slope(double x);

// ---- On integers, which wrap. Division by 0 gives 0. ----

template <class T>
KBAY_INLINE T integer_quotient(T a, T b) {
  if (b == 0 || b == -1) return static_cast<T>(static_cast<std::make_unsigned_t<T>>(a) * b);
  // Division in double gives the exact 32-bit quotient and, unlike integer division, vectorizes.
  return sizeof(T) == 4 ? static_cast<T>(static_cast<double>(a) / static_cast<double>(b)) : a / b;
}

template <class T>
KBAY_INLINE T integer_remainder(T a, T b) {
  return b == 0 || b == -1 ? 0 : a - integer_quotient(a, b) * b;
}

template <class T>
T integer_power(T base, T exponent) {
  using U = std::make_unsigned_t<T>;
  if (exponent < 0 && (base < -1 || base > 1 || base == 0)) return 0;
  U result = 1;
  auto square = static_cast<U>(base);
  for (auto rest = static_cast<U>(exponent); rest != 0; rest >>= 1, square *= square)
    result *= (rest & 1) != 0 ? square : 1;
  return static_cast<T>(result);
}

}  // namespace kbay::cpu::KBAY_ISA
