#include <kbay/ops.hpp>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"
#include "graph/ops/window.hpp"

namespace kbay {

using namespace detail;

namespace {

Window window_of(const Attributes& attributes) {
  return {attributes.get<Shape>("kernel_size"), attributes};
}

std::vector<Type> infer_pool(Call& call) {
  const Type x = image_operand(call, 0);
  const Shape kernel = pair_attribute(call, "kernel_size", 1);
  if (call.attributes.get<Shape>("stride").empty()) call.attributes.set("stride", kernel);
  pair_attribute(call, "stride", 1);
  const Shape padding = pair_attribute(call, "padding", 0);
  if (call.attributes.find("dilation") != nullptr) pair_attribute(call, "dilation", 1);
  if (2 * padding[0] > kernel[0] || 2 * padding[1] > kernel[1])
    call.refuse("padding ", padding, " is more than half of the kernel ", kernel);
  const Shape sides = window_of(call.attributes).positions(call, x.shape);
  return {{x.dtype, {x.shape[0], x.shape[1], sides[0], sides[1]}}};
}

/// A single channel with the height and width of `image`, filled with `number`.
Value plane_of(const Value& image, const Number& number, DType dtype) {
  return broadcast(literal(Access::graph(image), number, dtype),
                   {1, 1, image.shape()[2], image.shape()[3]});
}

/// The pooling windows of `x`, padded with -inf.
Value windows_over(const Value& x, const Attributes& attributes) {
  const Window window = window_of(attributes);
  Value padded = window.padded(x);
  if (padded.shape() != x.shape())
    padded = where(window.padded(plane_of(x, true, DType::boolean)), padded, -HUGE_VAL);
  return window.patches(padded);
}

Values decompose_max(const Values& inputs, const Attributes& attributes) {
  return {max(windows_over(inputs[0], attributes), {4, 5})};
}

// As in PyTorch, the gradient goes to a window's last NaN, or else to its first maximum.
Values decompose_max_gradient(const Values& inputs, const Attributes& attributes) {
  const Value& dy = inputs[0];
  const Value x = barrier(inputs[1]);
  const Window window = window_of(attributes);
  const Value candidates = windows_over(x, attributes);
  Shape results = dy.shape();
  results.insert(results.end(), {1, 1});
  const std::int64_t count = element_count(window.kernel);
  const Value taps = reshape(iota(x, count), window.kernel);
  // Padding ties with pixels of -inf, so it is ordered last.
  Value order = taps;
  if (const Value inside = window.padded(plane_of(x, true, DType::boolean));
      inside.shape()[2] != x.shape()[2] || inside.shape()[3] != x.shape()[3])
    order = where(window.patches(inside), taps, count);
  const Value is_largest = candidates == reshape(apply_one("max_pool2d", {x}, attributes), results);
  const Value best =
      min(where(isnan(candidates), -1 - taps, where(is_largest, order, count)), {4, 5}, true);
  const Value wins = taps == maximum(best, -1 - best);
  return pull_back({candidates}, {where(wins, reshape(dy, results), 0)}, {x});
}

Values decompose_average(const Values& inputs, const Attributes& attributes) {
  const Value x = widened(inputs[0]);
  const Window window = window_of(attributes);
  const Value padded = window.padded(x);
  Value counted = window.padded(plane_of(x, 1.0, x.dtype()));
  if (attributes.get<bool>("count_include_pad")) {
    // The extra border that ceil_mode adds beyond the padding is never counted.
    Shape within = counted.shape();
    Shape beyond(4, 0);
    for (std::size_t axis = 2; axis < 4; ++axis) {
      within[axis] = std::min(within[axis], x.shape()[axis] + 2 * window.padding[axis - 2]);
      beyond[axis] = counted.shape()[axis] - within[axis];
    }
    counted =
        pad(broadcast(literal(Access::graph(x), 1.0, x.dtype()), within), Shape(4, 0), beyond);
  }
  const Value counts = sum(window.patches(counted), {4, 5});
  return {cast(sum(window.patches(padded), {4, 5}) / counts, inputs[0].dtype())};
}

Values decompose_average_gradient(const Values& inputs, const Attributes& attributes) {
  const Value x = barrier(inputs[1]);
  return pull_back(decompose_average({x}, attributes), {inputs[0]}, {x});
}

Values pool_gradient(const Backward& at) {
  // The gradient of an average needs only the shape of x, which then does not have to be kept.
  const Value x = at.node.op->name == "max_pool2d" ? at.x() : zeros_like(at.dy, at.shape());
  return {apply_one(cat(at.node.op->name, "_grad"), {at.dy, x}, at.node.attributes)};
}

std::vector<Type> infer_pool_gradient(Call& call) {
  const Type dy = image_operand(call, 0);
  std::swap(call.inputs[0], call.inputs[1]);
  const Type y = infer_pool(call)[0];
  std::swap(call.inputs[0], call.inputs[1]);
  if (y.dtype != dy.dtype || y.shape != dy.shape)
    call.refuse("shape mismatch: dy is ", TensorSpec{dy.dtype, dy.shape},
                ", and the pooled image is ", TensorSpec{y.dtype, y.shape});
  return {call.type(1)};
}

/// The op that computes the gradient of `op` from dy and x.
OpDef gradient_of(OpDef op, std::string_view name, const decltype(OpDef::decompose)& decompose) {
  op.name = name;
  op.min_inputs = op.max_inputs = 2;
  op.infer = infer_pool_gradient;
  op.decompose = decompose;
  op.rounding = Rounding::as_decomposed;
  op.gradient = nullptr;
  return op;
}

OpDef pool(std::string_view name, const std::vector<AttributeDef>& own,
           const decltype(OpDef::decompose)& decompose, Rounding rounding) {
  using enum AttributeKind;
  std::vector<AttributeDef> attributes{
      {"kernel_size", integers}, {"stride", integers, Shape{}}, {"padding", integers, Shape{0}}};
  attributes.insert(attributes.end(), own.begin(), own.end());
  return {.name = name,
          .attributes = std::move(attributes),
          .infer = infer_pool,
          .decompose = decompose,
          .terms =
              [](const Shapes&, const Shape&, const Attributes& given) {
                return element_count(given.get<Shape>("kernel_size"));
              },
          .output_axis_of =
              [](std::size_t, std::size_t axis, const Shapes&, const Attributes&) {
                return axis < 2 ? std::optional(axis) : std::nullopt;
              },
          .rounding = rounding,
          .order = MemoryOrder::channels_as_inputs,
          .gradient = pool_gradient,
          .autocast = Autocast::follows};
}

}  // namespace

std::vector<OpDef> detail::pooling_ops() {
  using enum AttributeKind;
  const OpDef largest =
      pool("max_pool2d", {{"dilation", integers, Shape{1}}, {"ceil_mode", boolean, false}},
           decompose_max, Rounding::exact);
  const OpDef average =
      pool("avg_pool2d", {{"ceil_mode", boolean, false}, {"count_include_pad", boolean, true}},
           decompose_average, Rounding::accumulated);
  return {largest, average, gradient_of(largest, "max_pool2d_grad", decompose_max_gradient),
          gradient_of(average, "avg_pool2d_grad", decompose_average_gradient)};
}

Value max_pool2d(const Value& x, const Shape& kernel_size, const MaxPoolOptions& options) {
  return apply_one("max_pool2d", {x},
                   {{"kernel_size", kernel_size},
                    {"stride", options.stride},
                    {"padding", options.padding},
                    {"dilation", options.dilation},
                    {"ceil_mode", options.ceil_mode}});
}

Value avg_pool2d(const Value& x, const Shape& kernel_size, const AvgPoolOptions& options) {
  return apply_one("avg_pool2d", {x},
                   {{"kernel_size", kernel_size},
                    {"stride", options.stride},
                    {"padding", options.padding},
                    {"ceil_mode", options.ceil_mode},
                    {"count_include_pad", options.count_include_pad}});
}

}  // namespace kbay
