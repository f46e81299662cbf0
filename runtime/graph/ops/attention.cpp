#include <kbay/ops.hpp>

#include "base/dtype.hpp"
#include "graph/ops/attention_blocks.hpp"
#include "graph/promotion.hpp"

namespace kbay {

using namespace detail;

namespace {

void broadcast_operand(Call& call, std::size_t input, std::string_view name, const Shape& shape) {
  const Shape given = call.type(input).shape;
  if (given == shape) return;
  if (broadcast_shapes(given, shape) != shape)
    call.refuse("shape mismatch: ", name, " is ", given, ", which does not broadcast to ", shape);
  call.inputs[input] = broadcast(call.inputs[input], shape);
}

std::vector<Type> infer_attention(Call& call) {
  const auto [dtype, q] = call.floating(0);
  const Shape k = call.type(1).shape;
  const Shape v = call.type(2).shape;
  const auto mismatch = [&, &q = q](const auto&... cause) {
    call.refuse("shape mismatch: q ", q, ", k ", k, ", v ", v, ": ", cause...);
  };
  if (q.size() != 4 || k.size() != 4 || v.size() != 4) mismatch("each has to be [B,H,S,D]");
  if (k[3] != q[3]) mismatch("q and k differ in their last axis");
  if (k[1] != v[1] || k[2] != v[2]) mismatch("k and v differ in their heads or their length");
  if (k[1] == 0 || q[1] % k[1] != 0) mismatch(q[1], " heads do not make ", k[1], " equal groups");
  for (const std::size_t input : {1, 2}) {
    const Type type = call.type(input);
    if (type.dtype != dtype)
      call.refuse("type mismatch: ", dtype, " and ", type.dtype, ": cast q, k and v to one type");
    broadcast_operand(call, input, input == 1 ? "k" : "v", {q[0], k[1], k[2], type.shape[3]});
  }
  if (call.attributes.get<bool>("mask")) {
    const DType kind = call.type(3).dtype;
    if (!is_float(kind) && kind != DType::boolean)
      call.refuse("the mask has to be bool or a float, and is ", kind);
    is_float(kind) ? call.convert_to_match(3, dtype) : call.convert(3, kind);
    broadcast_operand(call, 3, "the mask", {q[0], q[1], q[2], k[2]});
  }
  if (call.attributes.get<bool>("length")) {
    call.convert_indices(call.inputs.size() - 1, "the length");
    broadcast_operand(call, call.inputs.size() - 1, "the length", {q[0]});
  }
  call.real("scale", 1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(q[3], 1))));
  return {{dtype, {q[0], q[1], q[2], v[3]}}};
}

std::optional<std::size_t> output_axis_of(std::size_t input, std::size_t axis, const Shapes& inputs,
                                          const Attributes& attributes) {
  const bool has_queries = input == 0 || input == 3;
  const bool kept = axis == 0 || (axis == 1 && inputs[0][1] == inputs[1][1]) ||
                    (axis == 2 && has_queries && !attributes.get<bool>("causal"));
  return kept ? std::optional(axis) : std::nullopt;
}

std::vector<Type> infer_attention_grad(Call& call) {
  const Value dy = call.inputs[0];
  call.inputs.erase(call.inputs.begin());
  const Type y = infer_attention(call)[0];
  call.inputs.insert(call.inputs.begin(), dy);
  if (call.floating(0).shape != y.shape)
    call.refuse("shape mismatch: dy is ", dy.shape(), ", and attention gives ", y.shape);
  call.convert(0, y.dtype);
  return {call.type(1), call.type(2), call.type(3)};
}

/// For the two ops that pass on the log-sum-exp, which a query that sees no key does not have.
std::vector<Type> infer_without_mask(Call& call, std::vector<Type> (*infer)(Call&)) {
  if (call.attributes.get<bool>("mask") || call.attributes.get<bool>("length"))
    call.refuse("takes no mask and no length");
  return infer(call);
}

Type lse_of(const Type& y) {
  return {compute_type(y.dtype), {y.shape[0], y.shape[1], y.shape[2], 1}};
}

std::vector<Type> infer_attention_with_lse(Call& call) {
  const Type y = infer_without_mask(call, infer_attention)[0];
  return {y, lse_of(y)};
}

std::vector<Type> infer_attention_grad_from_lse(Call& call) {
  std::vector<Type> gradients = infer_without_mask(call, infer_attention_grad);
  const Type y = call.type(0);
  if (call.floating(4).shape != y.shape || call.floating(5).shape != lse_of(y).shape)
    call.refuse("shape mismatch: y and lse have to be ", y.shape, " and ", lse_of(y).shape);
  call.convert(4, y.dtype);
  call.convert(5, lse_of(y).dtype);
  return gradients;
}

std::optional<std::size_t> output_axis_of_gradient(std::size_t, std::size_t axis,
                                                   const Shapes& inputs, const Attributes&) {
  const bool kept = axis == 0 || (axis == 1 && inputs[1][1] == inputs[2][1]);
  return kept ? std::optional(axis) : std::nullopt;
}

Values attention_gradient(const Backward& at) {
  const Values inputs = at.inputs();
  Values operands{at.dy};
  operands.insert(operands.end(), inputs.begin(), inputs.end());
  Values gradients = apply_all("attention_grad", operands, at.node.attributes);
  if (at.attribute<bool>("mask") && at.needs[3])
    gradients.push_back(score_gradient(at.dy, inputs, at.node.attributes));
  return gradients;
}

/// The definition that attention and attention_grad share. `K` is the index of the input k.
template <std::size_t K>
OpDef attention_op_def(OpDef op, std::size_t inputs = K + 2) {
  using enum AttributeKind;
  op.min_inputs = op.max_inputs = inputs;
  op.attributes = {{"mask", tensor, false},
                   {"causal", boolean, false},
                   {"scale", number, false},
                   {"length", tensor, false}};
  op.terms = [](const Shapes& shapes, const Shape&, const Attributes&) { return shapes[K][2]; };
  op.indices = [](const Shapes& shapes, const Attributes& attributes) {
    const IndexInput length{shapes.size() - 1, shapes[K][2] + 1};
    return attributes.get<bool>("length") ? std::optional(length) : std::nullopt;
  };
  op.flops_per_term = 4;
  op.rounding = Rounding::as_decomposed;
  op.order = MemoryOrder::heads_as_queries;
  return op;
}

}  // namespace

std::vector<OpDef> detail::attention_ops() {
  return {
      attention_op_def<1>({.name = "attention",
                           .infer = infer_attention,
                           .decompose = decompose_attention,
                           .output_axis_of = output_axis_of,
                           .weighted_input = 2,
                           .gradient = attention_gradient,
                           .autocast = Autocast::low}),
      attention_op_def<2>({.name = "attention_grad",
                           .infer = infer_attention_grad,
                           .decompose = decompose_attention_grad,
                           .output_axis_of = output_axis_of_gradient,
                           .rounds_between_products = true}),
      attention_op_def<1>({.name = "attention_with_lse",
                           .infer = infer_attention_with_lse,
                           .decompose = decompose_attention_with_lse,
                           .output_axis_of = output_axis_of,
                           .weighted_input = 2}),
      attention_op_def<2>({.name = "attention_grad_from_lse",
                           .infer = infer_attention_grad_from_lse,
                           .decompose = decompose_attention_grad,
                           .output_axis_of = output_axis_of_gradient,
                           .rounds_between_products = true,
                           .writes_into_concat = true},
                          6),
  };
}

Value attention(const Value& q, const Value& k, const Value& v, const AttentionOptions& options) {
  Values inputs{q, k, v};
  Attributes attributes{{"causal", options.causal}};
  if (options.scale) attributes.set("scale", *options.scale);
  add_operand(inputs, attributes, "mask", options.mask);
  add_operand(inputs, attributes, "length", options.length);
  return apply_one("attention", inputs, attributes);
}

}  // namespace kbay
