// Convolution and its two gradients.
#include <kbay/ops.hpp>

#include "graph/gradient.hpp"
#include "graph/ops/window.hpp"

namespace kbay {

using namespace detail;

namespace {

using Carried = std::optional<std::size_t>;

std::int64_t groups_of(const Attributes& attributes) {
  return attributes.get<std::int64_t>("groups");
}
Shape sides_of(const Shape& image) { return {image[2], image[3]}; }

/// Validates what conv2d and its two gradients have in common, and returns the dtype.
DType check_operands(Call& call) {
  const DType first = image_operand(call, 0).dtype;
  const DType second = image_operand(call, 1).dtype;
  if (first != second)
    call.refuse("type mismatch: ", first, " and ", second,
                ": cast one operand to the other's type");
  pair_attribute(call, "stride", 1);
  pair_attribute(call, "padding", 0);
  pair_attribute(call, "dilation", 1);
  if (groups_of(call.attributes) < 1) call.refuse("groups has to be positive");
  return first;
}

std::int64_t in_each_group(const Call& call, std::int64_t channels) {
  const std::int64_t groups = groups_of(call.attributes);
  if (channels % groups != 0 || (channels == 0 && groups > 1))
    call.refuse("shape mismatch: ", channels, " channels do not make ", groups, " equal groups");
  return channels / groups;
}

Shape result_of(const Call& call, const Shape& x, const Shape& w) {
  in_each_group(call, w[0]);
  if (in_each_group(call, x[1]) != w[1])
    call.refuse("shape mismatch: the image ", x, " has ", in_each_group(call, x[1]),
                " channels in each of ", groups_of(call.attributes), " group(s), and the weights ",
                w, " take ", w[1]);
  const Shape sides = Window(sides_of(w), call.attributes).positions(call, x);
  return {x[0], w[0], sides[0], sides[1]};
}

void check_gradient(const Call& call, const Shape& x, const Shape& w, const Shape& dy) {
  if (const Shape y = result_of(call, x, w); y != dy)
    call.refuse("shape mismatch: the image ", x, " and the weights ", w, " give ", y,
                ", and the gradient is ", dy);
}

std::vector<Type> infer_forward(Call& call) {
  const DType dtype = check_operands(call);
  return {{dtype, result_of(call, call.type(0).shape, call.type(1).shape)}};
}

std::vector<Type> infer_input_grad(Call& call) {
  const DType dtype = check_operands(call);
  const Shape dy = call.type(0).shape;
  const Shape w = call.type(1).shape;
  const Shape size = pair_attribute(call, "size", 1);
  in_each_group(call, w[0]);  // validated first, so that the product below cannot overflow
  const Shape x{dy[0], w[1] * groups_of(call.attributes), size[0], size[1]};
  check_gradient(call, x, w, dy);
  return {{dtype, x}};
}

std::vector<Type> infer_weight_grad(Call& call) {
  const DType dtype = check_operands(call);
  const Shape x = call.type(0).shape;
  const Shape dy = call.type(1).shape;
  const Shape kernel = pair_attribute(call, "kernel_size", 1);
  const Shape w{dy[1], in_each_group(call, x[1]), kernel[0], kernel[1]};
  check_gradient(call, x, w, dy);
  return {{dtype, w}};
}

/// im2col: for each group, a matrix with one row per output position and one column per weight.
Value patch_matrices(const Value& x, const Window& window, std::int64_t groups) {
  const Value patches = window.patches(window.padded(x));
  const Shape p = patches.shape();
  const Value grouped = reshape(patches, {p[0], groups, p[1] / groups, p[2], p[3], p[4], p[5]});
  return reshape(permute(grouped, {1, 0, 3, 4, 2, 5, 6}),
                 {groups, p[0] * p[2] * p[3], p[1] / groups * p[4] * p[5]});
}

Values decompose_forward(const Values& inputs, const Attributes& attributes) {
  const Shape x = inputs[0].shape();
  const Shape w = inputs[1].shape();
  const std::int64_t groups = groups_of(attributes);
  const Window window(sides_of(w), attributes);
  const Value rows = patch_matrices(inputs[0], window, groups);
  const Value y =
      matmul(rows, transpose(reshape(inputs[1], {groups, w[0] / groups, rows.shape()[2]})));
  const Shape pixels{x[0], window.positions(0, x[2]), window.positions(1, x[3]), w[0]};
  return {permute(reshape(permute(y, {1, 0, 2}), pixels), {0, 3, 1, 2})};
}

Values decompose_weight_grad(const Values& inputs, const Attributes& attributes) {
  const std::int64_t groups = groups_of(attributes);
  const Window window(attributes.get<Shape>("kernel_size"), attributes);
  const Value rows = patch_matrices(inputs[0], window, groups);
  const std::int64_t outputs = inputs[1].shape()[1];
  const Value dy =
      reshape(permute(inputs[1], {1, 0, 2, 3}), {groups, outputs / groups, rows.shape()[1]});
  return {reshape(matmul(dy, rows),
                  {outputs, inputs[0].shape()[1] / groups, window.kernel[0], window.kernel[1]})};
}

// A matmul followed by col2im, which adds up overlapping windows. The filter is never zero-padded,
// since that would spread a NaN to pixels outside its window.
Values decompose_input_grad(const Values& inputs, const Attributes& attributes) {
  const Shape dy = inputs[0].shape();
  const Shape w = inputs[1].shape();
  const auto& size = attributes.get<Shape>("size");
  const std::int64_t groups = groups_of(attributes);
  const Value rows = reshape(permute(widened(inputs[0]), {1, 0, 2, 3}),
                             {groups, w[0] / groups, dy[0] * dy[2] * dy[3]});
  const Value weights = reshape(widened(inputs[1]), {groups, w[0] / groups, w[1] * w[2] * w[3]});
  const Value x = zeros_like(rows, {dy[0], groups * w[1], size[0], size[1]});
  const Value patches = patch_matrices(x, Window(sides_of(w), attributes), groups);
  return {
      cast(pull_back({patches}, {matmul(transpose(rows), weights)}, {x})[0], inputs[0].dtype())};
}

/// An OpDef::output_axis_of that maps axis FromFirst of input 0 to output axis ToFirst, and
/// likewise for input 1.
template <std::size_t FromFirst, std::size_t ToFirst, std::size_t FromSecond, std::size_t ToSecond>
Carried output_axis_of(std::size_t input, std::size_t axis, const Shapes&,
                       const Attributes& attributes) {
  const bool is_batch = input == 0 && axis == 0;
  if (axis != (input == 0 ? FromFirst : FromSecond) || (groups_of(attributes) > 1 && !is_batch))
    return {};
  return input == 0 ? ToFirst : ToSecond;
}

ConvOptions options_of(const Backward& at) {
  return {at.attribute<Shape>("stride"), at.attribute<Shape>("padding"),
          at.attribute<Shape>("dilation"), groups_of(at.node.attributes)};
}

Values forward_gradient(const Backward& at) {
  const Value dw = conv2d_weight_grad(at.x(0), at.dy, sides_of(at.shape(1)), options_of(at));
  return {conv2d_input_grad(at.dy, at.x(1), sides_of(at.shape(0)), options_of(at)), dw};
}

Values input_grad_gradient(const Backward& at) {
  return {conv2d(at.dy, at.x(1), options_of(at)),
          conv2d_weight_grad(at.dy, at.x(0), sides_of(at.shape(1)), options_of(at))};
}

Values weight_grad_gradient(const Backward& at) {
  return {conv2d_input_grad(at.x(1), at.dy, sides_of(at.shape(0)), options_of(at)),
          conv2d(at.x(0), at.dy, options_of(at))};
}

OpDef convolution(OpDef op) {
  op.takes_epilogue = op.name == "conv2d";
  using enum AttributeKind;
  op.min_inputs = op.max_inputs = 2;
  op.attributes.insert(op.attributes.end(), {{"stride", integers, Shape{1}},
                                             {"padding", integers, Shape{0}},
                                             {"dilation", integers, Shape{1}},
                                             {"groups", integer, std::int64_t{1}}});
  op.flops_per_term = 2;
  op.rounding = Rounding::accumulated;
  op.autocast = Autocast::low;
  return op;
}

Attributes attributes_of(const ConvOptions& options, Attributes attributes = {}) {
  attributes.set("stride", options.stride);
  attributes.set("padding", options.padding);
  attributes.set("dilation", options.dilation);
  attributes.set("groups", options.groups);
  return attributes;
}

}  // namespace

std::vector<OpDef> detail::convolution_ops() {
  return {
      convolution(
          {.name = "conv2d",
           .infer = infer_forward,
           .decompose = decompose_forward,
           .terms = [](const Shapes& inputs, const Shape&,
                       const Attributes&) { return inputs[1][1] * inputs[1][2] * inputs[1][3]; },
           .output_axis_of = output_axis_of<0, 0, 0, 1>,
           .order = MemoryOrder::channels_last,
           .gradient = forward_gradient}),
      convolution({.name = "conv2d_input_grad",
                   .attributes = {{"size", AttributeKind::integers}},
                   .infer = infer_input_grad,
                   .decompose = decompose_input_grad,
                   .terms =
                       [](const Shapes& inputs, const Shape&, const Attributes& attributes) {
                         return inputs[1][0] / groups_of(attributes) * inputs[1][2] * inputs[1][3];
                       },
                   .output_axis_of = output_axis_of<0, 0, 1, 1>,
                   .order = MemoryOrder::channels_last,
                   .gradient = input_grad_gradient}),
      convolution(
          {.name = "conv2d_weight_grad",
           .attributes = {{"kernel_size", AttributeKind::integers}},
           .infer = infer_weight_grad,
           .decompose = decompose_weight_grad,
           .terms = [](const Shapes& inputs, const Shape&,
                       const Attributes&) { return inputs[1][0] * inputs[1][2] * inputs[1][3]; },
           .output_axis_of = output_axis_of<1, 1, 1, 0>,
           .gradient = weight_grad_gradient}),
  };
}

Value conv2d(const Value& x, const Value& w, const ConvOptions& options) {
  return apply_one("conv2d", {x, w}, attributes_of(options));
}

Value conv2d_input_grad(const Value& dy, const Value& w, const Shape& size,
                        const ConvOptions& options) {
  return apply_one("conv2d_input_grad", {dy, w}, attributes_of(options, {{"size", size}}));
}

Value conv2d_weight_grad(const Value& x, const Value& dy, const Shape& kernel_size,
                         const ConvOptions& options) {
  return apply_one("conv2d_weight_grad", {x, dy},
                   attributes_of(options, {{"kernel_size", kernel_size}}));
}

}  // namespace kbay
