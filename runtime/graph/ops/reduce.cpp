#include <algorithm>
#include <kbay/ops.hpp>

#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"

namespace kbay {

using namespace detail;

namespace {

/// Makes the axes explicit and ascending, and returns the output's shape.
Shape reduced_shape(Call& call) {
  const Shape input = call.type(0).shape;
  const Axes given = call.attributes.get<Axes>("axes");
  // As in PyTorch, a tensor of rank 0 accepts axis 0 and -1.
  const Shape indexed = input.empty() ? Shape{1} : input;
  std::vector<bool> reduced(indexed.size(), given.empty());
  for (const std::int64_t axis : given) {
    if (reduced[call.axis(axis, indexed)]) call.refuse("axes ", given, " name one axis twice");
    reduced[call.axis(axis, indexed)] = true;
  }
  Axes axes;
  Shape output;
  for (std::size_t axis = 0; axis < input.size(); ++axis) {
    if (reduced[axis]) axes.push_back(static_cast<std::int64_t>(axis));
    if (!reduced[axis] || call.attributes.get<bool>("keepdims")) {
      output.push_back(reduced[axis] ? 1 : input[axis]);
    }
  }
  call.attributes.set("axes", axes);
  return output;
}

std::vector<Type> infer_sum(Call& call) {
  if (!is_float(call.type(0).dtype)) call.convert(0, DType::i64);
  return {{call.type(0).dtype, reduced_shape(call)}};
}

std::vector<Type> infer_mean(Call& call) { return {{call.floating(0).dtype, reduced_shape(call)}}; }

std::vector<Type> infer_extreme_element(Call& call) {
  const Type input = call.type(0);
  Shape shape = reduced_shape(call);
  for (const std::int64_t axis : call.attributes.get<Axes>("axes")) {
    if (input.shape[axis] == 0) call.refuse("axis ", axis, " of ", input.shape, " has no elements");
  }
  return {{input.dtype, std::move(shape)}};
}

std::vector<Type> infer_logical(Call& call) {
  call.convert(0, DType::boolean);
  return {{DType::boolean, reduced_shape(call)}};
}

std::int64_t terms(const Shapes& inputs, const Shape& output, const Attributes&) {
  return element_count(inputs[0]) / std::max<std::int64_t>(element_count(output), 1);
}

std::optional<std::size_t> carries_kept_axes(std::size_t, std::size_t axis, const Shapes&,
                                             const Attributes& attributes) {
  const Axes& axes = attributes.get<Axes>("axes");
  const auto place = std::ranges::lower_bound(axes, static_cast<std::int64_t>(axis));
  if (place != axes.end() && *place == static_cast<std::int64_t>(axis)) return std::nullopt;
  return attributes.get<bool>("keepdims") ? axis : axis - (place - axes.begin());
}

std::vector<Value> decompose_mean(const std::vector<Value>& inputs, const Attributes& attributes) {
  const Value& x = inputs[0];
  const Value total = apply_one("sum", {widened(x)}, attributes);
  return {cast(total / terms({x.shape()}, total.shape(), attributes), x.dtype())};
}

/// Reshapes a result of the reduction to its keepdims shape.
Value with_all_axes(const Value& result, const Backward& at) {
  Shape shape = at.shape();
  for (const std::int64_t axis : at.attribute<Axes>("axes")) shape[axis] = 1;
  return reshape(result, shape);
}

Values sum_gradient(const Backward& at) {
  return {broadcast(with_all_axes(at.dy, at), at.shape())};
}

Values mean_gradient(const Backward& at) {
  const Value share = at.dy / terms({at.shape()}, at.dy.shape(), {});
  return {broadcast(with_all_axes(share, at), at.shape())};
}

// Ties share the gradient evenly. If there are NaNs, they count as the extreme values.
Values extreme_gradient(const Backward& at) {
  const Value x = at.x();
  const Value hits = (x == with_all_axes(at.y(), at)) + isnan(x);
  const Value count = sum(hits, at.attribute<Axes>("axes"), true);
  return {where(hits, widened(with_all_axes(at.dy, at)) / count, 0)};
}

OpDef reduction(std::string_view name, decltype(OpDef::infer) infer,
                decltype(OpDef::gradient) gradient = nullptr, Rounding rounding = Rounding::exact,
                const decltype(OpDef::decompose)& decompose = nullptr) {
  return {.name = name,
          .attributes = {{"axes", AttributeKind::integers, Axes{}},
                         {"keepdims", AttributeKind::boolean, false}},
          .infer = infer,
          .decompose = decompose,
          .terms = terms,
          .output_axis_of = carries_kept_axes,
          .rounding = rounding,
          .gradient = gradient};
}

Value reduce(std::string_view op, const Value& x, const Axes& axes, bool keepdims) {
  return apply_one(op, {x}, {{"axes", axes}, {"keepdims", keepdims}});
}

}  // namespace

std::vector<OpDef> detail::reduce_ops() {
  return {
      reduction("sum", infer_sum, sum_gradient, Rounding::accumulated),
      reduction("mean", infer_mean, mean_gradient, Rounding::accumulated, decompose_mean),
      reduction("max", infer_extreme_element, extreme_gradient),
      reduction("min", infer_extreme_element, extreme_gradient),
      reduction("all", infer_logical),
      reduction("any", infer_logical),
  };
}

Value sum(const Value& x, const Axes& axes, bool keepdims) {
  return reduce("sum", x, axes, keepdims);
}
Value mean(const Value& x, const Axes& axes, bool keepdims) {
  return reduce("mean", x, axes, keepdims);
}
Value max(const Value& x, const Axes& axes, bool keepdims) {
  return reduce("max", x, axes, keepdims);
}
Value min(const Value& x, const Axes& axes, bool keepdims) {
  return reduce("min", x, axes, keepdims);
}
Value all(const Value& x, const Axes& axes, bool keepdims) {
  return reduce("all", x, axes, keepdims);
}
Value any(const Value& x, const Axes& axes, bool keepdims) {
  return reduce("any", x, axes, keepdims);
}

}  // namespace kbay
