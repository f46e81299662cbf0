// The gradients of the norms and of cross-entropy, which each make a few passes over a row.
#include <kbay/ops.hpp>
#include <utility>

#include "base/dtype.hpp"
#include "graph/gradient.hpp"
#include "graph/ops/standardize.hpp"

namespace kbay::detail {
namespace {

using Carried = std::optional<std::size_t>;

std::vector<Type> infer_norm_grad(Call& call) {
  const Type x = call.floating(1);
  if (x.shape.empty() || call.floating(0).shape != x.shape ||
      call.type(2).shape != Shape{x.shape.back()})
    call.refuse("shape mismatch: dy ", call.type(0).shape, ", x ", x.shape, " and the scale ",
                call.type(2).shape, ": dy has to be shaped like x, and the scale like a row");
  call.convert(0, x.dtype);
  call.convert_to_match(2, x.dtype);
  if (call.real("eps") < 0) call.refuse("eps is negative");
  return {x, {compute_type(x.dtype), x.shape}};
}

// The second result, summed over the rows, is the gradient for the scale.
template <bool Centred>
Values decompose_norm_grad(const Values& inputs, const Attributes& attributes) {
  const auto centred = [](const Value& x) { return Centred ? x - mean(x, {-1}, true) : x; };
  const Value dy = widened(inputs[0]);
  const auto [unit, factor] = standardize(inputs[1], Centred, attributes.get<double>("eps"));
  const Value scaled = dy * widened(inputs[2]);
  const Value dx = (centred(scaled) - unit * mean(scaled * unit, {-1}, true)) * factor;
  return {cast(dx, inputs[1].dtype()), dy * unit};
}

std::int64_t axis_of(const Attributes& attributes) { return attributes.get<std::int64_t>("axis"); }

std::vector<Type> infer_cross_entropy_grad(Call& call) {
  const Type logits = call.floating(1);
  const auto axis = static_cast<std::int64_t>(call.axis(axis_of(call.attributes), logits.shape));
  call.attributes.set("axis", axis);
  Shape rows = logits.shape;
  rows.erase(rows.begin() + axis);
  if (call.floating(0).shape != rows || call.type(2).shape != rows)
    call.refuse("shape mismatch: logits ", logits.shape, " need dy and ids ", rows, ", and got ",
                call.type(0).shape, " and ", call.type(2).shape);
  call.convert(0, compute_type(logits.dtype));
  call.convert_indices(2, "ids");
  return {logits};
}

Values decompose_cross_entropy_grad(const Values& inputs, const Attributes& attributes) {
  const std::int64_t axis = axis_of(attributes);
  Shape rows = inputs[1].shape();
  const std::int64_t classes = std::exchange(rows[axis], 1);
  const Value ids = reshape(inputs[2], rows);
  const Value counted = ids != attributes.get<std::int64_t>("ignore_index");
  const Value is_own = along_axis(iota(ids, classes), axis, rows.size()) ==
                       checked_indices(where(counted, ids, 0), classes);
  const Value excess = softmax(widened(inputs[1]), axis) - cast(is_own, inputs[0].dtype());
  return {cast(where(counted, excess * reshape(inputs[0], rows), 0), inputs[1].dtype())};
}

OpDef norm_grad(std::string_view name, const decltype(OpDef::decompose)& decompose) {
  return {.name = name,
          .min_inputs = 3,
          .max_inputs = 3,
          .attributes = {{"eps", AttributeKind::number}},
          .infer = infer_norm_grad,
          .decompose = decompose,
          .output_axis_of =
              [](std::size_t input, std::size_t axis, const Shapes& inputs, const Attributes&) {
                return axis + 1 == inputs[input].size() ? Carried() : axis;
              },
          .flops_per_term = 8,
          .rounding = Rounding::as_decomposed};
}

}  // namespace

std::vector<OpDef> row_gradient_ops() {
  using enum AttributeKind;
  return {
      norm_grad("layer_norm_grad", decompose_norm_grad<true>),
      norm_grad("rms_norm_grad", decompose_norm_grad<false>),
      {.name = "cross_entropy_grad",
       .min_inputs = 3,
       .max_inputs = 3,
       .attributes = {{"axis", integer, std::int64_t{1}},
                      {"ignore_index", integer, std::int64_t{-100}}},
       .infer = infer_cross_entropy_grad,
       .decompose = decompose_cross_entropy_grad,
       .output_axis_of =
           [](std::size_t input, std::size_t axis, const Shapes&, const Attributes& attributes) {
             if (std::cmp_less(axis, axis_of(attributes))) return Carried(axis);
             if (input != 1) return Carried(axis + 1);
             return std::cmp_equal(axis, axis_of(attributes)) ? Carried() : axis;
           },
       .indices =
           [](const Shapes& inputs, const Attributes& attributes) {
             return std::optional(IndexInput{2, inputs[1][axis_of(attributes)]});
           },
       .flops_per_term = 20,
       .rounding = Rounding::as_decomposed},
  };
}

}  // namespace kbay::detail
