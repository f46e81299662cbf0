#include <kbay/ops.hpp>
#include <numbers>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "graph/ops/derivatives.hpp"
#include "graph/promotion.hpp"

namespace kbay {

using namespace detail;

namespace {

Shape common_shape(const Call& call) {
  Shape shape;
  for (const Value& input : call.inputs) {
    std::optional<Shape> wider = broadcast_shapes(shape, input.shape());
    if (!wider) call.refuse("shape mismatch: ", shape, " and ", input.shape(), " do not broadcast");
    shape = std::move(*wider);
  }
  return shape;
}

std::vector<Type> convert_operands(Call& call, DType dtype, std::size_t first = 0) {
  Shape shape = common_shape(call);
  for (std::size_t i = first; i < call.inputs.size(); ++i) call.convert(i, dtype);
  return {{dtype, std::move(shape)}};
}

// A scalar beside a half tensor stays in f32, so that x * 65536 does not become x * inf.
std::vector<Type> convert_for_arithmetic(Call& call, DType dtype) {
  Shape shape = common_shape(call);
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Type type = call.type(i);
    const bool scalar = Access::number(call.inputs[i]) != nullptr ||
                        (type.shape.empty() && type.dtype != dtype && !shape.empty());
    call.convert(i, scalar ? compute_type(dtype) : dtype);
  }
  return {{dtype, std::move(shape)}};
}

std::vector<Type> any_arithmetic(Call& call) {
  return convert_for_arithmetic(call, common_type(call.inputs));
}

std::vector<Type> signed_arithmetic(Call& call) {
  const DType dtype = common_type(call.inputs);
  if (dtype == DType::boolean) call.refuse("does not take bool: cast the operand");
  return convert_for_arithmetic(call, dtype);
}

std::vector<Type> infer_pow(Call& call) {
  const auto* exponent = std::get_if<std::int64_t>(Access::number(call.inputs[1]));
  if (exponent != nullptr && *exponent < 0 && !is_float(call.type(0).dtype)) {
    call.refuse("an integer has no negative powers: cast it, or write the exponent as ", *exponent,
                ".0");
  }
  return signed_arithmetic(call);
}

std::vector<Type> real_arithmetic(Call& call) {
  const DType dtype = common_type(call.inputs);
  return convert_for_arithmetic(call, is_float(dtype) ? dtype : DType::f32);
}

std::vector<Type> floats_only(Call& call) { return convert_operands(call, call.floating(0).dtype); }

std::vector<Type> infer_activation_grad(Call& call) {
  (void)call.floating(0);
  return convert_operands(call, call.floating(1).dtype);
}

std::vector<Type> infer_random_bits(Call& call) {
  call.convert_indices(0, "the key");
  call.convert_indices(1, "the counter");
  return {{DType::i64, common_shape(call)}};
}

// An integer that the tensor's type cannot hold would wrap, and give a wrong answer.
bool numbers_fit(const Call& call, DType dtype) {
  if (dtype != DType::i32 && dtype != DType::u8) return true;
  for (const Value& input : call.inputs) {
    const auto* whole = std::get_if<std::int64_t>(Access::number(input));
    if (whole == nullptr) continue;
    const std::int64_t held =
        dtype == DType::u8 ? static_cast<std::uint8_t>(*whole) : static_cast<std::int32_t>(*whole);
    if (held != *whole) return false;
  }
  return true;
}

std::vector<Type> choice(Call& call, std::size_t first) {
  const DType dtype = common_type(std::span(call.inputs).subspan(first));
  if (!numbers_fit(call, dtype)) call.refuse("the number does not fit in ", dtype);
  return convert_operands(call, dtype, first);
}

std::vector<Type> infer_extreme(Call& call) { return choice(call, 0); }

std::vector<Type> infer_where(Call& call) {
  if (call.type(0).dtype != DType::boolean) {
    call.refuse("the condition has to be bool, and is ", call.type(0).dtype);
  }
  return choice(call, 1);
}

std::vector<Type> predicate(Call& call) {
  const DType dtype = common_type(call.inputs);
  std::vector<Type> types = convert_operands(call, numbers_fit(call, dtype) ? dtype : DType::i64);
  types[0].dtype = DType::boolean;
  return types;
}

std::vector<Type> infer_cast(Call& call) {
  const DType dtype = call.attributes.get<DType>("dtype");
  (void)size_of(dtype);  // refuses a value outside the enumeration
  if (const Number* number = Access::number(call.inputs[0]);
      std::get_if<double>(number) != nullptr) {
    call.convert(0, DType::f64);
  }
  return {{dtype, call.type(0).shape}};
}

/// A decomposition that works in f32 for the half types, and so rounds once.
template <Value (*Formula)(const Value&)>
std::vector<Value> rounded_once(const std::vector<Value>& inputs, const Attributes&) {
  return {cast(Formula(widened(inputs[0])), inputs[0].dtype())};
}

// Both GELUs are 0 below this, and the clamp keeps -inf from becoming NaN.
constexpr double kGeluFloor = -40;
constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

Value gelu_formula(const Value& input) {
  const Value x = maximum(input, kGeluFloor);
  return 0.5 * x * (1 + erf(x * (1 / std::numbers::sqrt2)));
}

Value gelu_tanh_formula(const Value& input) {
  const Value x = maximum(input, kGeluFloor);
  return x / (1 + exp(-2 * kRootTwoOverPi * x * (1 + kGeluCubic * x * x)));
}

Value gelu_slope(const Value& x) {
  return 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2)) + kRootTwoOverPi * x * exp(-0.5 * x * x));
}

Value gelu_tanh_slope(const Value& x) {
  const Value gate = 1 / (1 + exp(-2 * kRootTwoOverPi * x * (1 + kGeluCubic * x * x)));
  return gate * (1 + (1 - gate) * (2 * kRootTwoOverPi) * x * (1 + 3 * kGeluCubic * x * x));
}

template <Value (*Slope)(const Value&)>
std::vector<Value> times_slope(const std::vector<Value>& inputs, const Attributes&) {
  const Value x = minimum(maximum(widened(inputs[1]), kGeluFloor), -kGeluFloor);
  return {cast(widened(inputs[0]) * Slope(x), inputs[1].dtype())};
}

Value relu_formula(const Value& x) { return maximum(x, 0); }
Value silu_formula(const Value& x) { return x / (1 + exp(-x)); }
Value sigmoid_formula(const Value& x) { return 1 / (1 + exp(-x)); }
Value rsqrt_formula(const Value& x) { return 1 / sqrt(x); }

OpDef pointwise(std::string_view name, std::size_t arity, decltype(OpDef::infer) infer,
                Rounding rounding = Rounding::exact, double flops = 1,
                const decltype(OpDef::decompose)& decompose = nullptr) {
  const bool needs_range = name == "exp" || name == "log" || name == "pow" || name == "rsqrt";
  return {.name = name,
          .kind = OpKind::pointwise,
          .min_inputs = arity,
          .max_inputs = arity,
          .infer = infer,
          .operand_shape = [](const Shape&, const Shape& output) { return output; },
          .decompose = decompose,
          .flops_per_term = flops,
          .rounding = rounding,
          .order = MemoryOrder::channels_as_inputs,
          .gradient = derivative_of(name),
          .autocast = needs_range ? Autocast::original : Autocast::follows};
}

}  // namespace

std::vector<OpDef> detail::pointwise_ops() {
  using enum Rounding;
  OpDef cast_op = pointwise("cast", 1, infer_cast, Rounding::cast);
  cast_op.attributes = {{"dtype", AttributeKind::dtype}};
  return {
      pointwise("add", 2, any_arithmetic, arithmetic),
      pointwise("sub", 2, signed_arithmetic, arithmetic),
      pointwise("mul", 2, any_arithmetic, arithmetic),
      pointwise("div", 2, real_arithmetic, arithmetic),
      pointwise("pow", 2, infer_pow, elementary, 40),
      pointwise("neg", 1, signed_arithmetic),
      pointwise("abs", 1, signed_arithmetic),
      pointwise("maximum", 2, infer_extreme),
      pointwise("minimum", 2, infer_extreme),
      pointwise("where", 3, infer_where),
      pointwise("eq", 2, predicate),
      pointwise("ne", 2, predicate),
      pointwise("lt", 2, predicate),
      pointwise("le", 2, predicate),
      pointwise("gt", 2, predicate),
      pointwise("ge", 2, predicate),
      pointwise("isfinite", 1, predicate),
      pointwise("sqrt", 1, real_arithmetic, arithmetic, 4),
      pointwise("exp", 1, real_arithmetic, elementary, 16),
      pointwise("log", 1, real_arithmetic, elementary, 20),
      pointwise("tanh", 1, real_arithmetic, elementary, 24),
      pointwise("erf", 1, real_arithmetic, elementary, 30),
      pointwise("copy", 1, any_arithmetic, exact, 0),
      cast_op,
      pointwise("relu", 1, signed_arithmetic, exact, 1, rounded_once<relu_formula>),
      pointwise("rsqrt", 1, real_arithmetic, arithmetic, 5, rounded_once<rsqrt_formula>),
      pointwise("sigmoid", 1, real_arithmetic, elementary, 18, rounded_once<sigmoid_formula>),
      pointwise("silu", 1, floats_only, gated, 18, rounded_once<silu_formula>),
      pointwise("gelu", 1, floats_only, gated, 32, rounded_once<gelu_formula>),
      pointwise("gelu_tanh", 1, floats_only, gated, 22, rounded_once<gelu_tanh_formula>),
      pointwise("gelu_grad", 2, infer_activation_grad, as_decomposed, 48, times_slope<gelu_slope>),
      pointwise("gelu_tanh_grad", 2, infer_activation_grad, as_decomposed, 30,
                times_slope<gelu_tanh_slope>),
      pointwise("random_bits", 2, infer_random_bits, exact, 30),
  };
}

Value operator+(const Value& a, const Value& b) { return apply_one("add", {a, b}); }
Value operator-(const Value& a, const Value& b) { return apply_one("sub", {a, b}); }
Value operator*(const Value& a, const Value& b) { return apply_one("mul", {a, b}); }
Value operator/(const Value& a, const Value& b) { return apply_one("div", {a, b}); }
Value operator-(const Value& x) { return apply_one("neg", {x}); }
Value operator==(const Value& a, const Value& b) { return apply_one("eq", {a, b}); }
Value operator!=(const Value& a, const Value& b) { return apply_one("ne", {a, b}); }
Value operator<(const Value& a, const Value& b) { return apply_one("lt", {a, b}); }
Value operator<=(const Value& a, const Value& b) { return apply_one("le", {a, b}); }
Value operator>(const Value& a, const Value& b) { return apply_one("gt", {a, b}); }
Value operator>=(const Value& a, const Value& b) { return apply_one("ge", {a, b}); }

Value gelu(const Value& x) { return apply_one("gelu", {x}); }
Value gelu_tanh(const Value& x) { return apply_one("gelu_tanh", {x}); }
Value relu(const Value& x) { return apply_one("relu", {x}); }
Value silu(const Value& x) { return apply_one("silu", {x}); }
Value sigmoid(const Value& x) { return apply_one("sigmoid", {x}); }
Value tanh(const Value& x) { return apply_one("tanh", {x}); }
Value erf(const Value& x) { return apply_one("erf", {x}); }
Value exp(const Value& x) { return apply_one("exp", {x}); }
Value log(const Value& x) { return apply_one("log", {x}); }
Value sqrt(const Value& x) { return apply_one("sqrt", {x}); }
Value rsqrt(const Value& x) { return apply_one("rsqrt", {x}); }
Value abs(const Value& x) { return apply_one("abs", {x}); }
Value isfinite(const Value& x) { return apply_one("isfinite", {x}); }
Value pow(const Value& base, const Value& exponent) { return apply_one("pow", {base, exponent}); }
Value maximum(const Value& a, const Value& b) { return apply_one("maximum", {a, b}); }
Value minimum(const Value& a, const Value& b) { return apply_one("minimum", {a, b}); }

Value where(const Value& condition, const Value& a, const Value& b) {
  return apply_one("where", {condition, a, b});
}

Value detail::is_nan(const Value& x) { return apply_one("ne", {x, x}); }

Value detail::random_bits(const Value& key, const Value& counter) {
  return apply_one("random_bits", {key, counter});
}

Value cast(const Value& x, DType dtype) {
  if (Access::graph(x) && x.dtype() == dtype) return x;
  return apply_one("cast", {x}, {{"dtype", dtype}});
}

}  // namespace kbay
