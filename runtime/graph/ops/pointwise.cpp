// The ops of pointwise_table.inc, and cast, as graph nodes.
#include <algorithm>

#include "base/access.hpp"
#include "graph/ops/pointwise_parts.hpp"
#include "graph/ops/pointwise_table.hpp"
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

// A scalar combined with an f16 or bf16 tensor stays f32, so that x * 65536 is not x * inf.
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

std::vector<Type> floats_only(Call& call) {
  (void)call.floating(0);
  return convert_operands(call, call.floating(call.inputs.size() - 1).dtype);
}

template <bool TakesBool>
std::vector<Type> integers_only(Call& call) {
  const DType dtype = common_type(call.inputs);
  if (is_float(dtype) || (!TakesBool && dtype == DType::boolean))
    call.refuse("needs an integer type, and got ", dtype, ": cast the operands");
  return convert_operands(call, dtype);
}

std::vector<Type> infer_random_bits(Call& call) {
  call.convert_indices(0, "the key");
  call.convert_indices(1, "the counter");
  return {{DType::i64, common_shape(call)}};
}

// An integer that the tensor's dtype cannot hold would wrap, and give a wrong answer.
bool numbers_fit(const Call& call, DType dtype) {
  if (is_float(dtype)) return true;
  for (const Value& input : call.inputs) {
    const auto* whole = std::get_if<std::int64_t>(Access::number(input));
    if (whole != nullptr && *whole != visit_dtype(dtype, [&]<class T>(T) {
          return convert<std::int64_t>(convert<T>(*whole));
        }))
      return false;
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
  (void)size_of(dtype);  // throws for a value outside the enumeration
  if (const Number* number = Access::number(call.inputs[0]);
      std::get_if<double>(number) != nullptr) {
    call.convert(0, DType::f64);
  }
  return {{dtype, call.type(0).shape}};
}

decltype(OpDef::infer) infer_for(DTypeRule rule) {
  switch (rule) {
    case DTypeRule::any: return any_arithmetic;
    case DTypeRule::numbers: return signed_arithmetic;
    case DTypeRule::power: return infer_pow;
    case DTypeRule::real:
    case DTypeRule::wide_real: return real_arithmetic;
    case DTypeRule::floats: return floats_only;
    case DTypeRule::choice: return infer_extreme;
    case DTypeRule::select: return infer_where;
    case DTypeRule::predicate: return predicate;
    case DTypeRule::bits: return integers_only<true>;
    case DTypeRule::integers: return integers_only<false>;
    case DTypeRule::indices: return infer_random_bits;
  }
  return nullptr;
}

using Decomposition = Values (*)(const Value& a, const Value& b, const Value& c);

OpDef pointwise(const PointwiseRow& row, Rounding rounding, decltype(OpDef::gradient) gradient,
                Decomposition parts) {
  const bool needs_range = row.rule == DTypeRule::wide_real || row.rule == DTypeRule::power;
  OpDef op{.name = row.name,
           .kind = OpKind::pointwise,
           .min_inputs = static_cast<std::size_t>(row.operands),
           .max_inputs = static_cast<std::size_t>(row.operands),
           .infer = infer_for(row.rule),
           .operand_shape = [](const Shape&, const Shape& output) { return output; },
           .flops_per_term = static_cast<double>(row.cost),
           .rounding = rounding,
           .order = MemoryOrder::channels_as_inputs,
           // The gradient of a gradient op comes from its decomposition.
           .gradient = rounding == Rounding::as_decomposed ? nullptr : gradient,
           .autocast = needs_range ? Autocast::original : Autocast::follows,
           .takes_epilogue = true};
  if (!row.has_decomposition) return op;
  // f16 and bf16 are computed in f32, so that the result is rounded only once.
  op.decompose = [parts](const Values& inputs, const Attributes&) {
    const Value result = parts(widened(inputs.front()), widened(inputs[inputs.size() / 2]),
                               widened(inputs.back()))[0];
    return Values{is_float(result.dtype()) ? cast(result, inputs.back().dtype()) : result};
  };
  return op;
}

// Rounding an integer changes nothing.
Values expand_rounding(const Call& call) {
  return is_float(call.type(0).dtype) ? Values() : Values{apply_one("copy", call.inputs)};
}

}  // namespace

std::vector<OpDef> detail::pointwise_ops() {
#define KBAY_VALUES(...) Values{__VA_ARGS__}
#define KBAY_POINTWISE(name, operands, rule, rounding, cost, domain, derivatives, parts, ...) \
  pointwise(                                                                                  \
      *find_pointwise_row(#name), Rounding::rounding,                                         \
      [](const Backward& at) {                                                                \
        [[maybe_unused]] const Value& dy = at.dy;                                             \
        [[maybe_unused]] const auto a = [&] { return at.x(0); };                              \
        [[maybe_unused]] const auto b = [&] { return at.x(1); };                              \
        [[maybe_unused]] const auto c = [&] { return at.x(2); };                              \
        [[maybe_unused]] const auto y = [&] { return at.y(); };                               \
        return KBAY_VALUES derivatives;                                                       \
      },                                                                                      \
      []([[maybe_unused]] const Value& a, [[maybe_unused]] const Value& b,                    \
         [[maybe_unused]] const Value& c) { return KBAY_VALUES parts; }),
  std::vector<OpDef> ops{
#include "graph/ops/pointwise_table.inc"
  };
#undef KBAY_POINTWISE
#undef KBAY_VALUES
  for (const std::string_view name : {"trunc", "floor", "ceil", "round"})
    std::ranges::find(ops, name, &OpDef::name)->expand = expand_rounding;

  OpDef& cast_op = ops.emplace_back(OpDef(*std::ranges::find(ops, "copy", &OpDef::name)));
  cast_op.name = "cast";
  cast_op.attributes = {{"dtype", AttributeKind::dtype}};
  cast_op.infer = infer_cast;
  cast_op.flops_per_term = 1;
  cast_op.rounding = Rounding::cast;
  return ops;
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

Value detail::random_bits(const Value& key, const Value& counter) {
  return apply_one("random_bits", {key, counter});
}

Value cast(const Value& x, DType dtype) {
  if (Access::graph(x) && x.dtype() == dtype) return x;
  return apply_one("cast", {x}, {{"dtype", dtype}});
}

}  // namespace kbay
