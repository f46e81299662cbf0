// Arithmetic, logic, activations and casts.
#include "node.hpp"
#include "ops/activations.hpp"
#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

constexpr std::int64_t kSignBit = std::numeric_limits<std::int64_t>::min();

/// Maps uint64 to i64 in the same order, and back.
Value ordered(const Node& node, const Value& x) {
  return is_uint64(node.type()) ? bitwise_xor(x, kSignBit) : x;
}

Value unsigned_shift_right(const Value& x, const Value& count) {
  const Value halved = bitwise_and(bitwise_right_shift(x, 1), ~kSignBit);
  return where(count == 0, x, bitwise_right_shift(halved, count - 1));
}

/// Halving the dividend leaves a signed division, whose result is off by at most one.
Value unsigned_quotient(const Node& node) {
  const Value a = node[0];
  const Value b = node[1];
  const Value halved = bitwise_and(bitwise_right_shift(a, 1), ~kSignBit);
  const Value estimate = where(b < 0, 0, trunc_divide(halved, b) * 2);
  return estimate + cast(ordered(node, a - estimate * b) >= ordered(node, b), DType::i64);
}

Results divide(Node& node) {
  if (is_float(node.dtype())) return node[0] / node[1];
  return is_uint64(node.type()) ? unsigned_quotient(node)
                                : wrapped(trunc_divide(node[0], node[1]), node.type());
}

Results modulo(Node& node) {
  if (is_uint64(node.type())) return node[0] - unsigned_quotient(node) * node[1];
  return node.flag("fmod") ? fmod(node[0], node[1]) : remainder(node[0], node[1]);
}

Results shift(Node& node) {
  if (node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT")
    return wrapped(bitwise_left_shift(node[0], node[1]), node.type());
  return is_uint64(node.type()) ? unsigned_shift_right(node[0], node[1])
                                : bitwise_right_shift(node[0], node[1]);
}

Value converted(Value x, const ElementType& from, const ElementType& to) {
  if (&from == &to) return x;
  if (is_uint64(from) && is_float(to.dtype))
    x = cast(x, DType::f64) + cast(x < 0, DType::f64) * 0x1p64;
  if (to.is_native) return cast(x, to.dtype);
  if (is_float(from.dtype) && is_uint64(to))
    x = where(x >= 0x1p63, cast(x, DType::f64) - 0x1p64, x);
  return cast(wrapped(cast(x, DType::i64), to), to.dtype);
}

Results cast_to(Node& node, const ElementType& type) {
  node.result_type = &type;
  return converted(node[0], node.type(), type);
}

Results power(Node& node) {
  const DType dtype = node.dtype();
  if (!is_float(dtype) && is_float(node.dtype(1)))
    return cast(pow(cast(node[0], DType::f64), cast(node[1], DType::f64)), dtype);
  if (node.is_known(1) && node.rank(1) == 0 && is_float(dtype))
    return pow(node[0], node.reals(1)[0]);
  if (dtype == node.dtype(1)) return pow(node[0], node[1]);
  const Value base = widened(node[0]);
  return cast(pow(base, cast(node[1], base.dtype())), dtype);
}

Results clip(Node& node) {
  Value x = node[0];
  // NaN stays NaN, and the upper bound wins over the lower one.
  if (node.given(1) || node.has("min"))
    x = maximum(x, node.given(1) ? node[1] : node.real("min", 0));
  if (node.given(2) || node.has("max"))
    x = minimum(x, node.given(2) ? node[2] : node.real("max", 0));
  return x;
}

Results dropout_at_inference(Node& node) {
  if (node.given(2) && node.integers(2).at(0) != 0 && (!node.given(1) || node.reals(1).at(0) != 0))
    unsupported("training_mode is not supported");
  return {node[0], ones(node.graph(), node.shape(), DType::boolean)};
}

Value chosen_gelu(const Node& node) {
  return node.choice("approximate", {"none", "tanh"}) == "tanh" ? gelu_tanh(node[0])
                                                                : gelu(node[0]);
}

Value folded(const Node& node, std::string_view op) {
  Value total = ordered(node, node[0]);
  for (std::size_t i = 1; i < node.input_count(); ++i)
    total = call_op(op, {total, ordered(node, node[i])})[0];
  return ordered(node, total);
}

void add_ops_of_the_same_meaning(Ops& ops) {
  using Names = std::pair<std::string_view, std::string_view>;
  for (const Names& names : std::initializer_list<Names>{
           {"Acos", "acos"},   {"Acosh", "acosh"},     {"Asin", "asin"},        {"Asinh", "asinh"},
           {"Atan", "atan"},   {"Atanh", "atanh"},     {"Ceil", "ceil"},        {"Cos", "cos"},
           {"Cosh", "cosh"},   {"Erf", "erf"},         {"Exp", "exp"},          {"Expm1", "expm1"},
           {"Floor", "floor"}, {"Log", "log"},         {"Log1p", "log1p"},      {"Relu", "relu"},
           {"Round", "round"}, {"Sigmoid", "sigmoid"}, {"Sin", "sin"},          {"Sinh", "sinh"},
           {"Sqrt", "sqrt"},   {"Tan", "tan"},         {"Tanh", "tanh"},        {"Abs", "abs"},
           {"Neg", "neg"},     {"Not", "logical_not"}, {"Softplus", "softplus"}}) {
    ops.push_back({names.first, 1, "", [names](Node& node) {
                     return cast(call_op(names.second, {node[0]})[0], node.dtype());
                   }});
  }
  for (const Names& names : std::initializer_list<Names>{{"Add", "add"},
                                                         {"Sub", "sub"},
                                                         {"Mul", "mul"},
                                                         {"And", "logical_and"},
                                                         {"Or", "logical_or"},
                                                         {"Xor", "logical_xor"},
                                                         {"BitwiseAnd", "bitwise_and"},
                                                         {"BitwiseOr", "bitwise_or"},
                                                         {"BitwiseXor", "bitwise_xor"}}) {
    ops.push_back({names.first, 2, "",
                   [names](Node& node) {
                     if (&node.type(0) != &node.type(1))
                       refuse("its inputs are {} and {}, and have to be of one type",
                              node.type(0).name, node.type(1).name);
                     return wrapped(call_op(names.second, {node[0], node[1]})[0], node.type());
                   },
                   kAnyInteger});
  }
  for (const Names& names : std::initializer_list<Names>{{"Equal", "eq"},
                                                         {"Less", "lt"},
                                                         {"LessOrEqual", "le"},
                                                         {"Greater", "gt"},
                                                         {"GreaterOrEqual", "ge"}}) {
    ops.push_back({names.first, 2, "",
                   [names](Node& node) {
                     return call_op(names.second, {ordered(node, node[0]), ordered(node, node[1])});
                   },
                   kAnyInteger});
  }
}

}  // namespace

const std::vector<Activation>& activations() {
  using X = const Value&;
  static const std::vector<Activation> table{
      {"Celu",
       {{"alpha", 1}},
       [](X x, double a, double) { return where(x > 0, x, a * expm1(x / a)); }},
      {"Elu", {{"alpha", 1}}, [](X x, double a, double) { return where(x < 0, a * expm1(x), x); }},
      {"HardSigmoid",
       {{"alpha", 0.2F}, {"beta", 0.5}},
       [](X x, double a, double b) { return clamp(a * x + b, 0, 1); }},
      {"HardSwish", {}, [](X x, double, double) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); }},
      {"LeakyRelu", {{"alpha", 0.01F}}, [](X x, double a, double) { return leaky_relu(x, a); }},
      {"Mish", {}, [](X x, double, double) { return x * tanh(softplus(x)); }},
      {"Reciprocal", {}, [](X x, double, double) { return 1 / x; }},
      {"Selu",
       {{"alpha", 1.67326319217681884765625}, {"gamma", 1.05070102214813232421875}},
       [](X x, double a, double b) { return b * where(x > 0, x, a * expm1(x)); }},
      {"Shrink",
       {{"lambd", 0.5}, {"bias", 0}},
       [](X x, double a, double b) {
         return cast(where(x < -a, x + b, where(x > a, x - b, 0)), x.dtype());
       }},
      {"Softsign", {}, [](X x, double, double) { return x / (1 + abs(x)); }},
      {"Swish",
       {{"alpha", 1}},
       [](X x, double a, double) { return a == 1 ? silu(x) : x * sigmoid(a * x); }},
      {"ThresholdedRelu", {{"alpha", 1}}, [](X x, double a, double) { return where(x > a, x, 0); }},
  };
  return table;
}

Ops pointwise_ops() {
  using N = Node&;
  constexpr const char* kFloat8Options = "saturate round_mode";
  Ops ops{
      {"BitShift", 2, "direction", shift, kAnyInteger},
      {"BitwiseNot", 1, "", [](N node) { return wrapped(bitwise_not(node[0]), node.type()); },
       kAnyInteger},
      {"Cast", 1, fmt::format("to {}", kFloat8Options),
       [](N node) { return cast_to(node, element_type(node.integer("to"))); }, kAnyInteger},
      {"CastLike", 2, kFloat8Options, [](N node) { return cast_to(node, node.type(1)); },
       kAnyInteger | kReadsFirstOnly},
      {"Clip", 3, "min max", clip},
      {"Div", 2, "", divide, kAnyInteger},
      {"Dropout", 3, "ratio seed", dropout_at_inference},
      {"GeGLU", 2, "approximate", [](N node) { return chosen_gelu(node) * node[1]; }},
      {"Gelu", 1, "approximate", chosen_gelu},
      {"IsInf", 1, "detect_negative detect_positive",
       [](N node) {
         return logical_and(isinf(node[0]), where(node[0] > 0, node.flag("detect_positive", true),
                                                  node.flag("detect_negative", true)));
       }},
      {"IsNaN", 1, "", [](N node) { return isnan(node[0]); }},
      {"Max", kVariadic, "", [](N node) { return folded(node, "maximum"); }, kAnyInteger},
      {"Mean", kVariadic, "", [](N node) { return folded(node, "add") / node.input_count(); }},
      {"Min", kVariadic, "", [](N node) { return folded(node, "minimum"); }, kAnyInteger},
      {"Mod", 2, "fmod", modulo, kAnyInteger},
      {"PRelu", 2, "", [](N node) { return where(node[0] < 0, node[0] * node[1], node[0]); }},
      {"Pow", 2, "", power, kAnyInteger},
      {"Sign", 1, "",
       [](N node) {
         return is_float(node.dtype()) ? where(isnan(node[0]), node[0], sign(node[0]))
                                       : sign(node[0]);
       }},
      {"Sum", kVariadic, "", [](N node) { return folded(node, "add"); }},
      {"SwiGLU", 2, "alpha",
       [](N node) { return node[0] * sigmoid(node.real("alpha", 1) * node[0]) * node[1]; }},
      {"Where", 3, "",
       [](N node) {
         node.result_type = &node.type(1);
         return where(node[0], node[1], node[2]);
       },
       kAnyInteger},
  };
  add_ops_of_the_same_meaning(ops);
  for (const Activation& activation : activations()) {
    std::string attributes;
    for (const auto& [name, fallback] : activation.parameters)
      attributes += fmt::format("{} ", name);
    ops.push_back({activation.name, 1, attributes, [activation](N node) {
                     std::vector<double> given;
                     for (const auto& [name, fallback] : activation.parameters)
                       given.push_back(node.real(name, fallback));
                     given.resize(2);
                     return activation.apply(node[0], given[0], given[1]);
                   }});
  }
  return ops;
}

}  // namespace kbay::onnx
