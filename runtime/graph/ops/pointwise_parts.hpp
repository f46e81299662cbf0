// The derivatives and decompositions that are too long for a row of pointwise_table.inc.
#pragma once

#include <kbay/ops.hpp>
#include <numbers>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "graph/gradient.hpp"

namespace kbay::detail {

inline Value square(const Value& x) { return pow(widened(x), 2); }

/// The gradient of sum(a * b) starts from ones, which need no multiplication.
inline Value times(const Value& dy, const Value& factor) {
  Value source = dy;
  for (const char* view : {"broadcast", "reshape", "broadcast"}) {
    if (const Node* node = producer_of(source, view))
      source = Access::value(Access::graph(dy), node->inputs[0]);
  }
  const bool is_ones =
      number_in(source) == 1 && dy.dtype() == factor.dtype() && dy.shape() == factor.shape();
  return is_ones ? factor : dy * factor;
}

inline Values pow_derivatives(const Backward& at) {
  const Value base = at.x(0);
  const Value exponent = at.x(1);
  if (const std::optional<double> number = number_in(exponent)) {
    if (*number == 0) return {};
    return {at.dy * *number * (*number == 2 ? base : pow(base, *number - 1))};
  }
  return {where(exponent == 0, 0, at.dy * exponent * pow(base, exponent - 1)),
          where((base == 0) * (exponent >= 0), 0, at.dy * at.y() * log(base))};
}

inline Values extreme_derivatives(const Value& dy, const Value& a, const Value& b, bool is_max) {
  const Value share = where(a == b, dy * 0.5, dy);
  return {where(is_max ? a < b : a > b, 0, share), where(is_max ? b < a : b > a, 0, share)};
}

inline Values atan2_derivatives(const Value& dy, const Value& a, const Value& b) {
  const Value squares = square(a) + square(b);
  const Value factor = where(squares == 0, 0, dy / squares);
  return {factor * b, -factor * a};
}

inline Value silu_derivative(const Value& dy, const Value& input) {
  const Value x = widened(input);
  const Value gate = sigmoid(x);
  return dy * gate * (1 + x * (1 - gate));
}

// From 2^52 on, every float is an integer. x * 0 preserves the sign of a zero result.
inline Value trunc_parts(const Value& x) {
  const Value whole = cast(cast(x, DType::i64), x.dtype());
  return where(abs(x) < 0x1p52, where(whole == 0, x * 0, whole), x);
}

// Rounds half to even.
inline Value round_parts(const Value& x) {
  const Value whole = trunc(x);
  const Value rest = abs(x - whole);
  const Value is_odd = whole != 2 * trunc(0.5 * whole);
  return where((rest > 0.5) + (rest == 0.5) * is_odd, whole + sign(x), whole);
}

// The factor x / (sum - 1) compensates for the rounding error of 1 + x.
inline Value log1p_parts(const Value& x) {
  const Value sum = 1 + x;
  return where((sum == 1) + (x == HUGE_VAL), x, log(sum) * (x / (sum - 1)));
}

// Squares exp(|x| / 2), since exp(x) overflows before cosh(x) does.
inline Value cosh_parts(const Value& x) {
  const Value root = exp(0.5 * abs(x));
  return 0.5 * root * root + 0.5 / root / root;
}

// Above this, x * x + 1 rounds to x * x, and the square could overflow.
constexpr double kLargeArgument = 0x1p28;

inline Value asinh_parts(const Value& x) {
  const Value a = abs(x);
  const Value size = where(a > kLargeArgument, log(a) + std::numbers::ln2,
                           log1p(a + a * a / (1 + sqrt(1 + a * a))));
  return where(x < 0, -size, size);
}

inline Value acosh_parts(const Value& x) {
  return where(x > kLargeArgument, log(x) + std::numbers::ln2,
               log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)));
}

// Both GELUs are 0 below this, and the clamp keeps -inf from becoming NaN.
constexpr double kGeluFloor = -40;
constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

inline Value gelu_parts(const Value& input) {
  const Value x = maximum(input, kGeluFloor);
  return 0.5 * x * (1 + erf(x * (1 / std::numbers::sqrt2)));
}

inline Value gelu_tanh_parts(const Value& input) {
  const Value x = maximum(input, kGeluFloor);
  return x / (1 + exp(-2 * kRootTwoOverPi * x * (1 + kGeluCubic * x * x)));
}

inline Value gelu_slope_parts(const Value& input) {
  const Value x = minimum(maximum(input, kGeluFloor), -kGeluFloor);
  return 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2)) + kRootTwoOverPi * x * exp(-0.5 * x * x));
}

inline Value gelu_tanh_slope_parts(const Value& input) {
  const Value x = minimum(maximum(input, kGeluFloor), -kGeluFloor);
  const Value gate = 1 / (1 + exp(-2 * kRootTwoOverPi * x * (1 + kGeluCubic * x * x)));
  return gate * (1 + (1 - gate) * (2 * kRootTwoOverPi) * x * (1 + 3 * kGeluCubic * x * x));
}

}  // namespace kbay::detail
