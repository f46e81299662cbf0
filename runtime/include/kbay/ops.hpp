// The ops. Each adds to its operands' graph, and has the same name in graph text.
// docs/graphs.md gives their types and their results at the edges.
#pragma once

#include <kbay/graph.hpp>
#include <limits>

namespace kbay {

/// Rank 2 or more, with batch dimensions broadcast.
KBAY_API Value matmul(const Value& a, const Value& b);

KBAY_API Value operator+(const Value& a, const Value& b);
KBAY_API Value operator-(const Value& a, const Value& b);
KBAY_API Value operator*(const Value& a, const Value& b);
KBAY_API Value operator/(const Value& a, const Value& b);
KBAY_API Value operator-(const Value& x);
KBAY_API Value operator==(const Value& a, const Value& b);
KBAY_API Value operator!=(const Value& a, const Value& b);
KBAY_API Value operator<(const Value& a, const Value& b);
KBAY_API Value operator<=(const Value& a, const Value& b);
KBAY_API Value operator>(const Value& a, const Value& b);
KBAY_API Value operator>=(const Value& a, const Value& b);

KBAY_API Value gelu(const Value& x);  ///< the erf form
KBAY_API Value gelu_tanh(const Value& x);
KBAY_API Value relu(const Value& x);
KBAY_API Value silu(const Value& x);
KBAY_API Value sigmoid(const Value& x);
KBAY_API Value tanh(const Value& x);
KBAY_API Value erf(const Value& x);
KBAY_API Value exp(const Value& x);
KBAY_API Value log(const Value& x);
KBAY_API Value sqrt(const Value& x);
KBAY_API Value rsqrt(const Value& x);
KBAY_API Value abs(const Value& x);
KBAY_API Value isfinite(const Value& x);
KBAY_API Value pow(const Value& base, const Value& exponent);
KBAY_API Value maximum(const Value& a, const Value& b);
KBAY_API Value minimum(const Value& a, const Value& b);
KBAY_API Value where(const Value& condition, const Value& a, const Value& b);
KBAY_API Value cast(const Value& x, DType dtype);

// No axes means all of them.
KBAY_API Value sum(const Value& x, const Axes& axes = {}, bool keepdims = false);
KBAY_API Value mean(const Value& x, const Axes& axes = {}, bool keepdims = false);
KBAY_API Value max(const Value& x, const Axes& axes = {}, bool keepdims = false);
KBAY_API Value min(const Value& x, const Axes& axes = {}, bool keepdims = false);
KBAY_API Value all(const Value& x, const Axes& axes = {}, bool keepdims = false);
KBAY_API Value any(const Value& x, const Axes& axes = {}, bool keepdims = false);

KBAY_API Value transpose(const Value& x);  ///< swaps the last two axes
KBAY_API Value permute(const Value& x, const Axes& axes);
KBAY_API Value reshape(const Value& x, const Shape& shape);  ///< one size may be -1
KBAY_API Value broadcast(const Value& x, const Shape& shape);
KBAY_API Value slice(const Value& x, std::int64_t axis, std::int64_t start,
                     std::int64_t stop = std::numeric_limits<std::int64_t>::max(),
                     std::int64_t step = 1);
KBAY_API Value concat(const std::vector<Value>& parts, std::int64_t axis = 0);
KBAY_API Value concat(const Value& a, const Value& b, std::int64_t axis = 0);
/// Surrounds `x` with zeros: one count for each axis, in front and behind.
KBAY_API Value pad(const Value& x, const Shape& before, const Shape& after);

/// Stores `value` in the memory of the input `state`, whether or not the result is used.
/// Every use of `state` in the graph still sees the old values.
KBAY_API Value overwrite(const Value& state, const Value& value);

struct Unscaled {
  std::vector<Value> gradients;  ///< each divided by the scale, in its own type
  Value finite;                  ///< a bool of rank 0: no result is infinite or NaN
};
/// One pass over all the gradients. `scale` is one f32 element, or a number.
KBAY_API Unscaled unscale(const std::vector<Value>& gradients, const Value& scale);

}  // namespace kbay
