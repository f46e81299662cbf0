// View ops, which move no data if strides can express the result.
#include <algorithm>
#include <kbay/ops.hpp>
#include <numeric>
#include <utility>

#include "base/access.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"
#include "graph/promotion.hpp"

namespace kbay {

using namespace detail;

namespace {

using MaybeLayout = std::optional<ViewLayout>;

Shape permuted(const Shape& list, const Axes& axes) {
  Shape result;
  for (const std::int64_t axis : axes) result.push_back(list[axis]);
  return result;
}

Shape last_two_swapped(Shape list) {
  std::swap(list[list.size() - 1], list[list.size() - 2]);
  return list;
}

std::vector<Type> infer_transpose(Call& call) {
  const Type x = call.type(0);
  if (x.shape.size() < 2) call.refuse("needs a 2D+ operand, and got ", x.shape);
  return {{x.dtype, last_two_swapped(x.shape)}};
}

MaybeLayout view_transpose(const Shape&, const Strides& strides, const Shape&, const Attributes&) {
  return ViewLayout{last_two_swapped(strides)};
}

std::vector<Type> infer_permute(Call& call) {
  const Type x = call.type(0);
  const Axes given = call.attributes.get<Axes>("axes");
  Axes axes;
  for (const std::int64_t axis : given)
    axes.push_back(static_cast<std::int64_t>(call.axis(axis, x.shape)));
  Axes sorted = axes;
  std::sort(sorted.begin(), sorted.end());
  if (axes.size() != x.shape.size() ||
      std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end()) {
    call.refuse("axes ", given, " do not name each axis of ", x.shape, " once");
  }
  call.attributes.set("axes", axes);
  return {{x.dtype, permuted(x.shape, axes)}};
}

MaybeLayout view_permute(const Shape&, const Strides& strides, const Shape&,
                         const Attributes& attributes) {
  return ViewLayout{permuted(strides, attributes.get<Axes>("axes"))};
}

std::vector<Type> infer_reshape(Call& call) {
  const Type x = call.type(0);
  const Shape given = call.attributes.get<Shape>("shape");
  Shape shape = given;
  const auto open = std::find(shape.begin(), shape.end(), -1);
  if (open != shape.end()) *open = 1;
  if (std::any_of(shape.begin(), shape.end(), [](std::int64_t size) { return size < 0; })) {
    call.refuse("shape ", given, " may have one -1 and no other negative size");
  }
  validate_shape(shape);
  const std::int64_t count = element_count(x.shape);
  if (open != shape.end()) {
    if (element_count(shape) == 0) call.refuse("-1 in ", given, " could be any size");
    *open = count / element_count(shape);
  }
  if (element_count(shape) != count) {
    call.refuse("shape mismatch: ", x.shape, " has ", count, " elements, which do not fill ",
                given);
  }
  call.attributes.set("shape", shape);
  return {{x.dtype, shape}};
}

// Working from the innermost axis outwards, splits each run of evenly strided elements into the new
// axes.
MaybeLayout view_reshape(const Shape& from, const Strides& strides, const Shape& to,
                         const Attributes&) {
  ViewLayout layout{dense_strides(to)};
  if (element_count(from) == 0) return layout;
  std::size_t next = from.size();
  std::int64_t run = 1;
  std::int64_t stride = 0;
  for (std::size_t axis = to.size(); axis-- > 0;) {
    if (to[axis] == 1) continue;
    while (run % to[axis] != 0) {
      if (from[--next] == 1) continue;
      if (run == 1) stride = strides[next];
      if (strides[next] != stride * run) return std::nullopt;
      run *= from[next];
    }
    layout.strides[axis] = stride;
    stride *= to[axis];
    run /= to[axis];
  }
  return layout;
}

std::vector<Type> infer_broadcast(Call& call) {
  const Type x = call.type(0);
  Shape shape = call.attributes.get<Shape>("shape");
  for (std::size_t back = 1; back <= std::min(shape.size(), x.shape.size()); ++back) {
    std::int64_t& size = shape[shape.size() - back];
    if (size == -1) size = x.shape[x.shape.size() - back];
  }
  call.attributes.set("shape", shape);
  if (broadcast_shapes(x.shape, shape) != shape) {
    call.refuse("shape mismatch: ", x.shape, " does not broadcast to ", shape);
  }
  return {{x.dtype, shape}};
}

MaybeLayout view_broadcast(const Shape& from, const Strides& strides, const Shape& to,
                           const Attributes&) {
  ViewLayout layout{Strides(to.size(), 0)};
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != 1) layout.strides[to.size() - from.size() + axis] = strides[axis];
  }
  return layout;
}

std::vector<Type> infer_slice(Call& call) {
  Type x = call.type(0);
  Attributes& attributes = call.attributes;
  const std::size_t axis = call.axis(attributes.get<std::int64_t>("axis"), x.shape);
  const std::int64_t size = x.shape[axis];
  std::int64_t step = attributes.get<std::int64_t>("step");
  if (step < 1) call.refuse("step has to be positive, and is ", step);
  step = std::min(step, std::max<std::int64_t>(size, 1));
  const auto position = [&](std::string_view name) {
    const std::int64_t index = attributes.get<std::int64_t>(name);
    return std::clamp<std::int64_t>(index < 0 ? index + size : index, 0, size);
  };
  const std::int64_t start = position("start");
  const std::int64_t stop = std::max(start, position("stop"));
  attributes = {
      {"axis", static_cast<std::int64_t>(axis)}, {"start", start}, {"stop", stop}, {"step", step}};
  x.shape[axis] = (stop - start + step - 1) / step;
  return {x};
}

MaybeLayout view_slice(const Shape&, const Strides& strides, const Shape&,
                       const Attributes& attributes) {
  const std::int64_t axis = attributes.get<std::int64_t>("axis");
  ViewLayout layout{strides, strides[axis] * attributes.get<std::int64_t>("start")};
  layout.strides[axis] *= attributes.get<std::int64_t>("step");
  return layout;
}

std::vector<Type> infer_unfold(Call& call) {
  Type x = call.type(0);
  const std::size_t axis = call.axis(call.attributes.get<std::int64_t>("axis"), x.shape);
  const std::int64_t size = call.attributes.get<std::int64_t>("size");
  const std::int64_t step = call.attributes.get<std::int64_t>("step");
  if (size < 1 || size > x.shape[axis] || step < 1)
    call.refuse("windows of ", size, ", ", step, " apart, do not fit axis ", axis, " of ", x.shape);
  call.attributes = {{"axis", static_cast<std::int64_t>(axis)},
                     {"size", size},
                     {"step", std::min(step, x.shape[axis])}};
  x.shape[axis] = (x.shape[axis] - size) / step + 1;
  x.shape.push_back(size);
  return {x};
}

MaybeLayout view_unfold(const Shape&, const Strides& strides, const Shape&,
                        const Attributes& attributes) {
  const std::int64_t axis = attributes.get<std::int64_t>("axis");
  ViewLayout layout{strides};
  layout.strides.push_back(strides[axis]);
  layout.strides[axis] *= attributes.get<std::int64_t>("step");
  return layout;
}

std::vector<Type> infer_flip(Call& call) {
  const Type x = call.type(0);
  Axes axes;
  for (const std::int64_t axis : call.attributes.get<Axes>("axes"))
    axes.push_back(static_cast<std::int64_t>(call.axis(axis, x.shape)));
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end())
    call.refuse("axes ", call.attributes.get<Axes>("axes"), " name one axis twice");
  call.attributes.set("axes", axes);
  return {x};
}

MaybeLayout view_flip(const Shape& from, const Strides& strides, const Shape&,
                      const Attributes& attributes) {
  ViewLayout layout{strides};
  for (const std::int64_t axis : attributes.get<Axes>("axes")) {
    if (from[axis] < 2) continue;
    layout.offset += (from[axis] - 1) * strides[axis];
    layout.strides[axis] = -strides[axis];
  }
  return layout;
}

Values transpose_gradient(const Backward& at) {
  const Node* turned = producer_of(at.dy, "transpose");
  return {turned != nullptr ? Access::value(at.graph, turned->inputs[0]) : transpose(at.dy)};
}

Axes inverse_of(const Axes& axes) {
  Axes inverse(axes.size());
  for (std::int64_t axis = 0; axis < std::ssize(axes); ++axis) inverse[axes[axis]] = axis;
  return inverse;
}

Values permute_gradient(const Backward& at) {
  return {permute(at.dy, inverse_of(at.attribute<Axes>("axes")))};
}

/// `x` with so many zeros before it along the axis, and enough after it to reach `size`.
Value padded_along(const Value& x, std::int64_t axis, std::int64_t zeros, std::int64_t size) {
  if (x.shape()[axis] == size) return x;
  Shape before(x.shape().size(), 0);
  Shape after = before;
  before[axis] = zeros;
  after[axis] = size - zeros - x.shape()[axis];
  return pad(x, before, after);
}

Values slice_gradient(const Backward& at) {
  const auto axis = at.attribute<std::int64_t>("axis");
  const auto start = at.attribute<std::int64_t>("start");
  const auto step = at.attribute<std::int64_t>("step");
  const std::int64_t count = at.dy.shape()[axis];
  Value spread = at.dy;
  std::int64_t first = start;
  if (step > 1) {
    // Zeros go between the slices, through an axis of their own.
    if (at.shape().size() == kMaxRank || count == 0 || step > 4)
      return {
          index_add(zeros_like(at.dy, at.shape()), iota(at.dy, count) * step + start, at.dy, axis)};
    first = start / step * step;
    Shape shape = at.dy.shape();
    shape[axis] *= step;
    spread =
        reshape(padded_along(unsqueeze(at.dy, axis + 1), axis + 1, start - first, step), shape);
    if (first + shape[axis] > at.shape()[axis])
      spread = slice(spread, axis, 0, at.shape()[axis] - first);
  }
  return {padded_along(spread, axis, first, at.shape()[axis])};
}

Values unfold_gradient(const Backward& at) {
  const auto axis = at.attribute<std::int64_t>("axis");
  const auto size = at.attribute<std::int64_t>("size");
  const std::int64_t windows = at.dy.shape()[axis];
  const Value places = along_axis(iota(at.dy, windows), 0, 2) * at.attribute<std::int64_t>("step") +
                       iota(at.dy, size);
  Shape flat = at.shape();
  flat[axis] = windows * size;
  Axes order(flat.size());
  std::iota(order.begin(), order.end(), 0);
  order.insert(order.begin() + axis + 1, std::ssize(flat));
  return {index_add(zeros_like(at.dy, at.shape()), reshape(places, {flat[axis]}),
                    reshape(permute(at.dy, order), flat), axis)};
}

OpDef view(std::string_view name, std::vector<AttributeDef> attributes,
           decltype(OpDef::infer) infer, decltype(OpDef::view) layout,
           decltype(OpDef::gradient) gradient) {
  return {.name = name,
          .kind = OpKind::view,
          .attributes = std::move(attributes),
          .infer = infer,
          .view = layout,
          .gradient = gradient,
          .autocast = Autocast::follows};
}

}  // namespace

bool detail::only_reorders(const Node& node) {
  const std::string_view op = node.op->name;
  return node.op->kind == OpKind::view && (op == "reshape" || op == "permute" || op == "transpose");
}

Node detail::inverse_of_view(const Node& node, const Shape& shape) {
  Node inverse{node.op};
  if (node.op->name == "reshape") inverse.attributes = {{"shape", shape}};
  if (node.op->name == "permute")
    inverse.attributes = {{"axes", inverse_of(node.attributes.get<Axes>("axes"))}};
  return inverse;
}

std::vector<OpDef> detail::view_ops() {
  using enum AttributeKind;
  constexpr std::int64_t kZero = 0;
  OpDef broadcast_op = view("broadcast", {{"shape", integers}}, infer_broadcast, view_broadcast,
                            [](const Backward& at) { return Values{at.dy}; });
  broadcast_op.output_axis_of = [](std::size_t, std::size_t axis, const Shapes& inputs,
                                   const Attributes& attributes) {
    const auto& shape = attributes.get<Shape>("shape");
    axis += shape.size() - inputs[0].size();
    return shape[axis] == -1 ? std::optional(axis) : std::nullopt;
  };
  return {
      view(
          "barrier", {}, [](Call& call) { return std::vector{call.type(0)}; },
          [](const Shape&, const Strides& strides, const Shape&, const Attributes&) {
            return MaybeLayout(ViewLayout{strides});
          },
          [](const Backward& at) { return Values{barrier(at.dy)}; }),
      view("flip", {{"axes", integers}}, infer_flip, view_flip,
           [](const Backward& at) { return Values{flip(at.dy, at.attribute<Axes>("axes"))}; }),
      view("transpose", {}, infer_transpose, view_transpose, transpose_gradient),
      view("permute", {{"axes", integers}}, infer_permute, view_permute, permute_gradient),
      view("reshape", {{"shape", integers}}, infer_reshape, view_reshape,
           [](const Backward& at) { return Values{reshape(at.dy, at.shape())}; }),
      broadcast_op,
      view("slice",
           {{"axis", integer, kZero},
            {"start", integer, kZero},
            {"stop", integer, std::numeric_limits<std::int64_t>::max()},
            {"step", integer, std::int64_t{1}}},
           infer_slice, view_slice, slice_gradient),
      view("unfold", {{"axis", integer}, {"size", integer}, {"step", integer, std::int64_t{1}}},
           infer_unfold, view_unfold, unfold_gradient),
  };
}

Value transpose(const Value& x) { return apply_one("transpose", {x}); }
Value permute(const Value& x, const Axes& axes) {
  return apply_one("permute", {x}, {{"axes", axes}});
}
Value reshape(const Value& x, const Shape& shape) {
  return apply_one("reshape", {x}, {{"shape", shape}});
}
Value broadcast(const Value& x, const Shape& shape) {
  return apply_one("broadcast", {x}, {{"shape", shape}});
}

Value slice(const Value& x, std::int64_t axis, std::int64_t start, std::int64_t stop,
            std::int64_t step) {
  return apply_one("slice", {x},
                   {{"axis", axis}, {"start", start}, {"stop", stop}, {"step", step}});
}

Value unfold(const Value& x, std::int64_t axis, std::int64_t size, std::int64_t step) {
  return apply_one("unfold", {x}, {{"axis", axis}, {"size", size}, {"step", step}});
}

Value flip(const Value& x, const Axes& axes) { return apply_one("flip", {x}, {{"axes", axes}}); }
Value barrier(const Value& x) { return apply_one("barrier", {x}); }

}  // namespace kbay
