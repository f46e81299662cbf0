#include "graph/ops/standardize.hpp"

#include <kbay/ops.hpp>

#include "base/access.hpp"

namespace kbay::detail {

// A row whose squares would overflow or underflow is first scaled by a power of two. Other rows
// bypass the multiplication, so that it does not loosen their error bounds in the check.
Standardized standardize(const Value& input, bool centred, double eps) {
  Value x = widened(input);
  const bool is_double = x.dtype() == DType::f64;
  const double huge = is_double ? 0x1p450 : 0x1p50;
  const double tiny = is_double ? 0x1p-300 : 0x1p-30;
  const double shift = is_double ? 0x1p600 : 0x1p80;
  const auto typed = [&](double number) { return literal(Access::graph(x), number, x.dtype()); };

  std::optional<Value> is_scaled;
  Value scale = typed(1 / shift);
  if (input.dtype() != DType::f16) {  // squares of f16 values always fit in f32
    is_scaled = any(abs(x) > huge, {-1}, true);
    if (eps < tiny * tiny) {
      scale = where(*is_scaled, scale, typed(shift));
      is_scaled = *is_scaled + all(abs(x) < tiny, {-1}, true);
    }
    x = where(*is_scaled, x * scale, x);
  }
  // For data far from zero the mean has a large rounding error, which the second pass removes.
  for (int pass = 0; centred && pass < 2; ++pass) x = x - mean(x, {-1}, true);
  const Value variance = mean(x * x, {-1}, true);
  if (!is_scaled) {
    const Value factor = rsqrt(variance + eps);
    return {x * factor, factor};
  }
  // For a constant row only eps remains under the root, and scaling could flush it to 0.
  const Value varies = *is_scaled * (variance > 0);
  const Value factor = rsqrt(variance + where(varies, typed(eps) * scale * scale, typed(eps)));
  return {x * factor, where(varies, factor * scale, factor)};
}

}  // namespace kbay::detail
