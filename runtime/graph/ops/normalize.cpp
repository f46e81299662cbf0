// Softmax, the norms and cross-entropy.
#include <cfloat>
#include <kbay/ops.hpp>
#include <utility>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"
#include "graph/ops/standardize.hpp"

namespace kbay {

using namespace detail;

namespace {

using Carried = std::optional<std::size_t>;

std::int64_t axis_of(const Attributes& attributes) { return attributes.get<std::int64_t>("axis"); }

/// x - max(x) along an axis, so that exp cannot overflow.
Value below_largest(const Value& input, std::int64_t axis) {
  const Value x = widened(input);
  return x - max(x, {axis}, true);
}

std::vector<Type> infer_softmax(Call& call) {
  const Type x = call.floating(0);
  const std::size_t axis =
      call.axis(axis_of(call.attributes), x.shape.empty() ? Shape{1} : x.shape);
  call.attributes.set("axis", static_cast<std::int64_t>(axis));
  return {x};
}

Values expand_softmax(const Call& call) {
  if (!call.type(0).shape.empty()) return {};
  return {reshape(apply_one(call.op.name, {reshape(call.inputs[0], {1})}), {})};
}

Values decompose_softmax(const Values& inputs, const Attributes& attributes) {
  const Value weights = exp(below_largest(inputs[0], axis_of(attributes)));
  return {cast(weights / sum(weights, {axis_of(attributes)}, true), inputs[0].dtype())};
}

Values decompose_log_softmax(const Values& inputs, const Attributes& attributes) {
  const Value x = below_largest(inputs[0], axis_of(attributes));
  return {cast(x - log(sum(exp(x), {axis_of(attributes)}, true)), inputs[0].dtype())};
}

void check_eps(Call& call, DType dtype) {
  if (call.real("eps", dtype == DType::f64 ? DBL_EPSILON : FLT_EPSILON) < 0)
    call.refuse("eps is negative");
}

std::vector<Type> infer_norm(Call& call) {
  const Type x = call.floating(0);
  const Shape span = call.type(1).shape;
  if (span.empty() || span.size() > x.shape.size() ||
      !std::equal(span.rbegin(), span.rend(), x.shape.rbegin()))
    call.refuse("shape mismatch: the scale is ", span, ", which is not the end of ", x.shape);
  if (call.inputs.size() > 2 && call.type(2).shape != span)
    call.refuse("shape mismatch: the scale is ", span, " and the bias is ", call.type(2).shape);
  for (std::size_t i = 1; i < call.inputs.size(); ++i) call.convert_to_match(i, x.dtype);
  check_eps(call, x.dtype);
  return {x};
}

// Flattens the normalized axes, because engines normalize over a single axis.
Values expand_norm(const Call& call) {
  const Shape span = call.type(1).shape;
  if (span.size() == 1) return {};
  Values flat;
  for (const Value& input : call.inputs) {
    Shape shape = input.shape();
    shape.resize(shape.size() - span.size());
    shape.push_back(element_count(span));
    flat.push_back(reshape(input, shape));
  }
  return {reshape(apply_one(call.op.name, flat, call.attributes), call.type(0).shape)};
}

template <bool Centred>
Values decompose_norm(const Values& inputs, const Attributes& attributes) {
  const Value y =
      standardize(inputs[0], Centred, attributes.get<double>("eps")).rows * widened(inputs[1]);
  return {cast(inputs.size() > 2 ? y + widened(inputs[2]) : y, inputs[0].dtype())};
}

std::vector<Type> infer_batch_norm(Call& call) {
  const Type x = call.floating(0);
  if (x.shape.size() < 2) call.refuse("needs a 2D+ operand, and got ", x.shape);
  for (std::size_t i = 1; i < call.inputs.size(); ++i) {
    if (call.floating(i).shape != Shape{x.shape[1]})
      call.refuse("shape mismatch: ", x.shape, " has ", x.shape[1], " channels, and operand ",
                  i + 1, " is ", call.type(i).shape);
    call.convert(i, compute_type(x.dtype));
  }
  check_eps(call, x.dtype);
  return {x};
}

// Expands into pointwise ops, so that it fuses into a convolution's epilogue.
Values expand_batch_norm(const Call& call) {
  const Type x = call.type(0);
  const auto by_channel = [&](const Value& list) { return along_axis(list, 1, x.shape.size()); };
  Value gain = rsqrt(call.inputs[2] + call.attributes.get<double>("eps"));
  if (call.attributes.get<bool>("scale")) gain = gain * call.inputs[3];
  gain = by_channel(gain);
  Value y = (widened(call.inputs[0]) - by_channel(call.inputs[1])) * gain;
  if (call.attributes.get<bool>("bias")) y = y + by_channel(call.inputs.back());
  return {cast(y, x.dtype)};
}

Values expand_group_norm(const Call& call) {
  const auto [dtype, shape] = call.floating(0);
  const auto groups = call.attributes.get<std::int64_t>("groups");
  if (shape.size() < 2) call.refuse("needs a 2D+ operand, and got ", shape);
  if (groups < 1 || shape[1] % groups != 0)
    call.refuse(shape[1], " channels do not make ", groups, " equal groups");
  const auto by_channel = [&, &shape = shape](std::size_t input) {
    if (call.floating(input).shape != Shape{shape[1]})
      call.refuse("shape mismatch: ", shape, " has ", shape[1], " channels, and operand ",
                  input + 1, " is ", call.type(input).shape);
    return along_axis(call.inputs[input], 1, shape.size());
  };
  const std::int64_t length = element_count({shape.begin() + 1, shape.end()}) / groups;
  const Values rows{reshape(call.inputs[0], {shape[0], groups, length}),
                    broadcast(literal(call.graph, 1.0, dtype), {length})};
  Value y = reshape(apply_one("layer_norm", rows, {{"eps", *call.attributes.find("eps")}}), shape);
  if (call.attributes.get<bool>("scale")) y = y * by_channel(1);
  if (call.attributes.get<bool>("bias")) y = y + by_channel(call.inputs.size() - 1);
  return {cast(y, dtype)};
}

std::vector<Type> infer_groups(Call& call) {
  const Type x = call.floating(0);
  const auto groups = call.attributes.get<std::int64_t>("groups");
  if (x.shape.size() != 4 || groups < 1 || x.shape[1] % groups != 0)
    call.refuse("needs a 4D operand whose channels make ", groups, " equal groups, and got ",
                x.shape);
  call.real("eps");
  return {x};
}

Values decompose_groups(const Values& inputs, const Attributes& attributes) {
  return {group_norm(inputs[0], attributes.get<std::int64_t>("groups"), {}, {},
                     attributes.get<double>("eps"))};
}

std::vector<Type> infer_cross_entropy(Call& call) {
  const Type logits = call.floating(0);
  const std::int64_t given = axis_of(call.attributes);
  const std::size_t axis =
      call.axis(logits.shape.size() == 1 && given == 1 ? 0 : given, logits.shape);
  call.attributes.set("axis", static_cast<std::int64_t>(axis));
  call.convert_indices(1, "ids");
  if (logits.shape[axis] == 0) call.refuse("axis ", axis, " of ", logits.shape, " has no classes");
  const Shape ids = call.type(1).shape;
  Shape rows = logits.shape;
  rows.erase(rows.begin() + static_cast<std::ptrdiff_t>(axis));
  if (ids != rows) {
    const bool classes_last = ids == Shape(logits.shape.begin(), logits.shape.end() - 1);
    call.refuse("shape mismatch: logits ", logits.shape, " with classes on axis ", axis,
                " need ids ", rows, ", and got ", ids,
                classes_last ? ": for classes on the last axis, give axis=-1" : "");
  }
  return {{compute_type(logits.dtype), call.attributes.get<bool>("reduce") ? Shape{} : rows}};
}

Value is_counted(const Value& ids, const Attributes& attributes) {
  return ids != attributes.get<std::int64_t>("ignore_index");
}

// Engines compute only the per-id losses, so the mean is expanded into separate ops.
Values expand_cross_entropy(const Call& call) {
  if (!call.attributes.get<bool>("reduce")) return {};
  Attributes each = call.attributes;
  each.set("reduce", false);
  const Value total = sum(apply_one("cross_entropy", call.inputs, each));
  return {total / cast(sum(is_counted(call.inputs[1], each)), total.dtype())};
}

Values decompose_cross_entropy(const Values& inputs, const Attributes& attributes) {
  const std::int64_t axis = axis_of(attributes);
  Shape shape = inputs[0].shape();
  const std::int64_t classes = std::exchange(shape[axis], 1);
  const Value counted = is_counted(inputs[1], attributes);
  const Value ids = reshape(checked_indices(where(counted, inputs[1], 0), classes), shape);
  const Value x = below_largest(inputs[0], axis);
  const Value spread = log(sum(exp(x), {axis}));
  const Value own =
      sum(where(along_axis(iota(x, classes), axis, shape.size()) == ids, x, 0), {axis});
  return {where(counted, spread - own, 0)};
}

Values softmax_gradient(const Backward& at) {
  const Value y = widened(at.y());
  return {y * (at.dy - sum(y * at.dy, {axis_of(at.node.attributes)}, true))};
}

Values log_softmax_gradient(const Backward& at) {
  const Value total = sum(widened(at.dy), {axis_of(at.node.attributes)}, true);
  return {at.dy - exp(widened(at.y())) * total};
}

Values norm_gradient(const Backward& at) {
  Values gradients =
      apply_all(cat(at.node.op->name, "_grad"), {at.dy, at.x(0), at.x(1)}, at.node.attributes);
  if (at.needs.size() > 2) gradients.push_back(at.dy);
  return gradients;
}

Values cross_entropy_gradient(const Backward& at) {
  return apply_all("cross_entropy_grad", {at.dy, at.x(0), at.x(1)}, at.node.attributes);
}

OpDef softmax_op(std::string_view name, const decltype(OpDef::decompose)& decompose,
                 decltype(OpDef::gradient) gradient) {
  return {.name = name,
          .attributes = {{"axis", AttributeKind::integer, std::int64_t{-1}}},
          .infer = infer_softmax,
          .expand = expand_softmax,
          .decompose = decompose,
          .output_axis_of = same_axis_unless_scanned,
          .flops_per_term = 20,
          .rounding = Rounding::as_decomposed,
          .gradient = gradient};
}

OpDef norm_op(std::string_view name, std::vector<AttributeDef> attributes,
              const decltype(OpDef::decompose)& decompose) {
  return {.name = name,
          .min_inputs = 2,
          .max_inputs = 2,
          .attributes = std::move(attributes),
          .infer = infer_norm,
          .expand = expand_norm,
          .decompose = decompose,
          .output_axis_of =
              [](std::size_t input, std::size_t axis, const Shapes& inputs, const Attributes&) {
                return axis + 1 == inputs[input].size() ? Carried() : axis;
              },
          .flops_per_term = 8,
          .rounding = Rounding::as_decomposed,
          .gradient = norm_gradient,
          .autocast = Autocast::follows};
}

}  // namespace

std::vector<OpDef> detail::normalize_ops() {
  using enum AttributeKind;
  return {
      softmax_op("softmax", decompose_softmax, softmax_gradient),
      softmax_op("log_softmax", decompose_log_softmax, log_softmax_gradient),
      norm_op("layer_norm", {{"bias", tensor, false}, {"eps", number, 1e-5}}, decompose_norm<true>),
      norm_op("rms_norm", {{"eps", number, false}}, decompose_norm<false>),
      {.name = "batch_norm",
       .min_inputs = 3,
       .max_inputs = 3,
       .attributes = {{"scale", tensor, false}, {"bias", tensor, false}, {"eps", number, 1e-5}},
       .infer = infer_batch_norm,
       .expand = expand_batch_norm},
      shorthand("group_norm", 1,
                {{"groups", integer},
                 {"scale", tensor, false},
                 {"bias", tensor, false},
                 {"eps", number, 1e-5}},
                expand_group_norm),
      {.name = "normalize_groups",
       .attributes = {{"groups", integer}, {"eps", number, 1e-5}},
       .infer = infer_groups,
       .decompose = decompose_groups,
       .output_axis_of = [](std::size_t, std::size_t axis, const Shapes&,
                            const Attributes&) { return axis == 0 ? Carried(0) : Carried(); },
       .flops_per_term = 8,
       .rounding = Rounding::as_decomposed,
       .order = MemoryOrder::channels_as_inputs,
       .autocast = Autocast::follows,
       .takes_epilogue = true},
      {.name = "cross_entropy",
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = {{"axis", integer, std::int64_t{1}},
                      {"ignore_index", integer, std::int64_t{-100}},
                      {"reduce", boolean, true}},
       .infer = infer_cross_entropy,
       .expand = expand_cross_entropy,
       .decompose = decompose_cross_entropy,
       .terms = [](const Shapes& inputs, const Shape&,
                   const Attributes& attributes) { return inputs[0][axis_of(attributes)]; },
       .output_axis_of =
           [](std::size_t input, std::size_t axis, const Shapes&, const Attributes& attributes) {
             if (input == 1 || std::cmp_less(axis, axis_of(attributes))) return Carried(axis);
             return std::cmp_equal(axis, axis_of(attributes)) ? Carried() : axis - 1;
           },
       .indices =
           [](const Shapes& inputs, const Attributes& attributes) {
             return std::optional(IndexInput{1, inputs[0][axis_of(attributes)]});
           },
       .flops_per_term = 18,
       .rounding = Rounding::as_decomposed,
       .gradient = cross_entropy_gradient,
       .autocast = Autocast::follows},
  };
}

Value softmax(const Value& x, std::int64_t axis) {
  return apply_one("softmax", {x}, {{"axis", axis}});
}

Value log_softmax(const Value& x, std::int64_t axis) {
  return apply_one("log_softmax", {x}, {{"axis", axis}});
}

Value layer_norm(const Value& x, const Value& scale, const std::optional<Value>& bias, double eps) {
  Values inputs{x, scale};
  Attributes attributes{{"eps", eps}};
  add_operand(inputs, attributes, "bias", bias);
  return apply_one("layer_norm", inputs, attributes);
}

Value rms_norm(const Value& x, const Value& scale, std::optional<double> eps) {
  return apply_one("rms_norm", {x, scale}, eps ? Attributes{{"eps", *eps}} : Attributes{});
}

Value batch_norm(const Value& x, const Value& mean, const Value& variance,
                 const std::optional<Value>& scale, const std::optional<Value>& bias, double eps) {
  Values inputs{x, mean, variance};
  Attributes attributes{{"eps", eps}};
  add_operand(inputs, attributes, "scale", scale);
  add_operand(inputs, attributes, "bias", bias);
  return apply_one("batch_norm", inputs, attributes);
}

Value cross_entropy(const Value& logits, const Value& ids, const CrossEntropyOptions& options) {
  return apply_one(
      "cross_entropy", {logits, ids},
      {{"axis", options.axis}, {"ignore_index", options.ignore_index}, {"reduce", options.reduce}});
}

Value group_norm(const Value& x, std::int64_t groups, const std::optional<Value>& scale,
                 const std::optional<Value>& bias, double eps) {
  Values inputs{x};
  Attributes attributes{{"groups", groups}, {"eps", eps}};
  add_operand(inputs, attributes, "scale", scale);
  add_operand(inputs, attributes, "bias", bias);
  return apply_one("group_norm", inputs, attributes);
}

}  // namespace kbay
