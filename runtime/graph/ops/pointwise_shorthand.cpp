// Pointwise functions that expand into ops of pointwise_table.inc, which engines then fuse.
#include <kbay/ops.hpp>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "graph/gradient.hpp"
#include "graph/promotion.hpp"

namespace kbay::detail {
namespace {

Value truth_of(const Call& call, std::size_t input) {
  const Number* number = Access::number(call.inputs[input]);
  return number != nullptr ? literal(call.graph, *number, DType::boolean)
                           : cast(call.inputs[input], DType::boolean);
}

/// Whether `rest`, a result of fmod, is nonzero and has the opposite sign to the divisor.
Value is_opposite(const Value& rest, const Value& divisor) {
  return (rest != 0) * ((rest < 0) != (divisor < 0));
}

/// The divisor as a tensor, so that it can be compared.
Value divisor_of(const Call& call, DType dtype) {
  const Number* number = Access::number(call.inputs[1]);
  return number != nullptr ? literal(call.graph, *number, compute_type(dtype)) : call.inputs[1];
}

Values expand_remainder(const Call& call) {
  const Value rest = fmod(call.inputs[0], call.inputs[1]);
  const Value divisor = divisor_of(call, rest.dtype());
  return {cast(where(is_opposite(rest, divisor), rest + divisor, rest), rest.dtype())};
}

// As in Python, the result is consistent with `remainder` even if a / b rounds to an integer.
Values expand_floor_divide(const Call& call) {
  const DType dtype = common_type(call.inputs);
  const Value b = cast(divisor_of(call, dtype), compute_type(dtype));
  const Value a = Access::number(call.inputs[0]) != nullptr
                      ? call.inputs[0]
                      : cast(call.inputs[0], compute_type(dtype));
  if (!is_float(dtype)) {
    const Value quotient = trunc_divide(a, b);
    const Value rest = where(b == 0, 0, a - quotient * b);
    return {quotient - cast(is_opposite(rest, b), quotient.dtype())};
  }
  const Value rest = fmod(a, b);
  const Value borrow = cast(is_opposite(rest, b), rest.dtype());
  return {cast(where(b == 0, a / b, round((a - rest) / b) - borrow), dtype)};
}

Values expand_softplus(const Call& call) {
  const Value x = widened(call.inputs[0]);
  const Value beta = call.number("beta");
  const Value threshold = call.number("threshold");
  const bool is_scaled = *call.attributes.find("beta") != Attribute(1.0);
  const Value scaled = is_scaled ? x * beta : x;
  const Value is_linear = scaled > threshold;
  // The inner `where` keeps an overflow out of the gradient.
  const Value curve = log1p(exp(where(is_linear, 0, scaled)));
  return {cast(where(is_linear, x, is_scaled ? curve / beta : curve), call.floating(0).dtype)};
}

Values expand_leaky_relu(const Call& call) {
  (void)call.floating(0);
  const Value& x = call.inputs[0];
  return {where(x > 0, x, x * call.number("negative_slope"))};
}

Values expand_bitwise_not(const Call& call) {
  const Value& x = call.inputs[0];
  return {bitwise_xor(x, x.dtype() == DType::boolean ? Value(true) : Value(-1))};
}

}  // namespace

std::vector<OpDef> pointwise_shorthand_ops() {
  using enum AttributeKind;
  using On = const Call&;
  return {
      shorthand("remainder", 2, {}, expand_remainder),
      shorthand("floor_divide", 2, {}, expand_floor_divide),
      shorthand("softplus", 1, {{"beta", number, 1.0}, {"threshold", number, 20.0}},
                expand_softplus),
      shorthand("leaky_relu", 1, {{"negative_slope", number, 0.01}}, expand_leaky_relu),
      shorthand("logical_and", 2, {},
                [](On on) { return Values{truth_of(on, 0) * truth_of(on, 1)}; }),
      shorthand("logical_or", 2, {},
                [](On on) { return Values{truth_of(on, 0) + truth_of(on, 1)}; }),
      shorthand("logical_xor", 2, {},
                [](On on) { return Values{truth_of(on, 0) != truth_of(on, 1)}; }),
      shorthand("logical_not", 1, {}, [](On on) { return Values{truth_of(on, 0) == false}; }),
      shorthand("bitwise_not", 1, {}, expand_bitwise_not),
  };
}

}  // namespace kbay::detail
