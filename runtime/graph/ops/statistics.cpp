// Reductions that expand into sum, max and min; and cumsum.
#include <kbay/ops.hpp>
#include <utility>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"

namespace kbay::detail {
namespace {

/// The axes of a reduction, ascending and not negative, and the result's shape.
struct Reduced {
  Axes axes;
  Shape shape;
  std::int64_t terms = 1;

  explicit Reduced(const Call& call, std::string_view attribute = "axes") {
    // This node is never used. It only validates and normalizes the axes.
    const Value result = any(call.inputs[0], call.attributes.get<Axes>(attribute),
                             call.attributes.get<bool>("keepdims"));
    axes = producer_of(result, "any")->attributes.get<Axes>("axes");
    shape = result.shape();
    for (const std::int64_t axis : axes) terms *= call.type(0).shape[axis];
  }
};

/// Casts `x` to the accumulator dtype for sums and products.
Value accumulated(const Value& x) { return is_float(x.dtype()) ? widened(x) : cast(x, DType::i64); }

// Ties go to the first index, and a NaN always counts as the extreme value.
template <bool Largest>
Values expand_arg_extreme(const Call& call) {
  const Reduced reduced(call, "axis");
  const Axes& given = call.attributes.get<Axes>("axis");
  if (given.size() > 1) call.refuse("takes one axis, or none for the flattened tensor");
  const bool is_flat = given.empty() || reduced.axes.empty();
  const Value x = is_flat ? reshape(call.inputs[0], {reduced.terms}) : call.inputs[0];
  const std::int64_t axis = is_flat ? 0 : reduced.axes[0];
  Value hits = x == (Largest ? max(x, {axis}, true) : min(x, {axis}, true));
  if (is_float(x.dtype())) hits = hits + isnan(x);
  // `iota` is limited to 2^27, so the indices fit in i32, which is faster.
  const Value places = along_axis(cast(iota(x, reduced.terms), DType::i32), axis, x.shape().size());
  return {
      reshape(cast(min(where(hits, places, reduced.terms), {axis}), DType::i64), reduced.shape)};
}

// A tree reduction: multiplies up to eight equal parts in one pass, until one element is left. Its
// gradient is correct even with zeros in the input.
Values expand_prod(const Call& call) {
  const Reduced reduced(call);
  constexpr std::int64_t kParts = 8;
  Value x = call.inputs[0];
  const DType dtype = is_float(x.dtype()) ? x.dtype() : DType::i64;
  if (reduced.terms == 0) return {broadcast(literal(call.graph, 1.0, dtype), reduced.shape)};
  for (const std::int64_t axis : reduced.axes) {
    Values left_over;
    while (x.shape()[axis] > 1) {
      const std::int64_t size = x.shape()[axis];
      const std::int64_t parts = std::min(size, kParts);
      const std::int64_t length = size / parts;
      for (std::int64_t i = parts * length; i < size; ++i)
        left_over.push_back(accumulated(slice(x, axis, i, i + 1)));
      Value product = accumulated(slice(x, axis, 0, length));
      for (std::int64_t part = 1; part < parts; ++part)
        product = product * accumulated(slice(x, axis, part * length, (part + 1) * length));
      x = product;
    }
    for (const Value& factor : left_over) x = x * factor;
  }
  return {reshape(cast(x, dtype), reduced.shape)};
}

Values expand_var(const Call& call) {
  const DType dtype = call.floating(0).dtype;
  const Reduced reduced(call);
  const Value x = widened(call.inputs[0]);
  const Value deviations = x - mean(x, reduced.axes, true);
  const Value squares =
      sum(deviations * deviations, reduced.axes, call.attributes.get<bool>("keepdims"));
  const std::int64_t freedom = reduced.terms - call.attributes.get<std::int64_t>("correction");
  return {cast(squares / std::max<std::int64_t>(freedom, 0), dtype)};
}

Values expand_logsumexp(const Call& call) {
  const Reduced reduced(call);
  const DType dtype = is_float(call.type(0).dtype) ? call.type(0).dtype : DType::f32;
  if (reduced.terms == 0) return {broadcast(literal(call.graph, -HUGE_VAL, dtype), reduced.shape)};
  const Value x = cast(call.inputs[0], compute_type(dtype));
  const Value largest = max(x, reduced.axes, true);
  const Value shift = where(isfinite(largest), largest, 0);
  return {
      reshape(cast(log(sum(exp(x - shift), reduced.axes, true)) + shift, dtype), reduced.shape)};
}

std::int64_t scanned_axis(const Attributes& attributes) {
  return attributes.get<std::int64_t>("axis");
}

std::vector<Type> infer_cumsum(Call& call) {
  if (!is_float(call.type(0).dtype)) call.convert(0, DType::i64);
  call.attributes.set("axis", call.own_axis());
  return {call.type(0)};
}

// A Hillis-Steele scan: each round adds a copy shifted twice as far as in the round before.
Values decompose_cumsum(const Values& inputs, const Attributes& attributes) {
  const std::int64_t axis = scanned_axis(attributes);
  Value x = widened(inputs[0]);
  const std::int64_t size = x.shape()[axis];
  const Shape none(x.shape().size(), 0);
  for (Shape shift = none; (shift[axis] = std::max<std::int64_t>(2 * shift[axis], 1)) < size;)
    x = x + pad(slice(x, axis, 0, size - shift[axis]), shift, none);
  return {cast(x, inputs[0].dtype())};
}

Values cumsum_gradient(const Backward& at) {
  const std::int64_t axis = scanned_axis(at.node.attributes);
  return {flip(cumsum(flip(at.dy, {axis}), axis), {axis})};
}

}  // namespace

std::vector<OpDef> statistics_ops() {
  using enum AttributeKind;
  const AttributeDef axis{"axis", integers, Axes{}};
  const AttributeDef axes{"axes", integers, Axes{}};
  const AttributeDef keepdims{"keepdims", boolean, false};
  return {
      shorthand("argmax", 1, {axis, keepdims}, expand_arg_extreme<true>),
      shorthand("argmin", 1, {axis, keepdims}, expand_arg_extreme<false>),
      shorthand("prod", 1, {axes, keepdims}, expand_prod),
      shorthand("var", 1, {axes, keepdims, {"correction", integer, std::int64_t{1}}}, expand_var),
      shorthand("logsumexp", 1, {axes, keepdims}, expand_logsumexp),
      {.name = "cumsum",
       .attributes = {{"axis", integer}},
       .infer = infer_cumsum,
       .decompose = decompose_cumsum,
       .terms = [](const Shapes& inputs, const Shape&,
                   const Attributes& attributes) { return inputs[0][scanned_axis(attributes)]; },
       .output_axis_of = same_axis_unless_scanned,
       .flops_per_term = 0,
       .rounding = Rounding::accumulated,
       .gradient = cumsum_gradient},
  };
}

}  // namespace kbay::detail

namespace kbay {

using namespace detail;

Value prod(const Value& x, const Axes& axes, bool keepdims) {
  return apply_one("prod", {x}, {{"axes", axes}, {"keepdims", keepdims}});
}

Value logsumexp(const Value& x, const Axes& axes, bool keepdims) {
  return apply_one("logsumexp", {x}, {{"axes", axes}, {"keepdims", keepdims}});
}

Value var(const Value& x, const Axes& axes, bool keepdims, std::int64_t correction) {
  return apply_one("var", {x},
                   {{"axes", axes}, {"keepdims", keepdims}, {"correction", correction}});
}

Value argmax(const Value& x, std::optional<std::int64_t> axis, bool keepdims) {
  return apply_one("argmax", {x}, {{"axis", axis ? Axes{*axis} : Axes()}, {"keepdims", keepdims}});
}

Value argmin(const Value& x, std::optional<std::int64_t> axis, bool keepdims) {
  return apply_one("argmin", {x}, {{"axis", axis ? Axes{*axis} : Axes()}, {"keepdims", keepdims}});
}

Value cumsum(const Value& x, std::int64_t axis) {
  return apply_one("cumsum", {x}, {{"axis", axis}});
}

}  // namespace kbay
