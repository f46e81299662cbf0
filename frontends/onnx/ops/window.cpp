// Convolution, pooling and their inverses.
#include "ops/window.hpp"

#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

/// How a window slides over the spatial axes.
struct Window {
  Window(const Node& node, const Shape& kernel_sizes)
      : rank(kernel_sizes.size()),
        kernel(bounded("the kernel's size", kernel_sizes, 1)),
        strides(per_axis(node, "strides", rank, 1)),
        dilations(per_axis(node, "dilations", rank, 1)),
        pads(per_axis(node, "pads", 2 * rank, 0)),
        auto_pad(node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""})),
        ceil_mode(node.flag("ceil_mode") && (auto_pad == "NOTSET" || auto_pad.empty())) {
    if (auto_pad == "VALID") pads.assign(2 * rank, 0);
  }

  /// Also works out the padding that `auto_pad` asks for.
  Window(const Node& node, const Shape& kernel_sizes, const Shape& image)
      : Window(node, kernel_sizes) {
    if (image.size() != rank + 2)
      refuse("the kernel {} does not suit an input of shape {}", kernel, image);
    for (std::size_t i = 0; i < rank && is_same(); ++i) {
      const std::int64_t steps = (image[2 + i] + strides[i] - 1) / strides[i];
      spread_padding(i,
                     std::max<std::int64_t>((steps - 1) * strides[i] + span(i) - image[2 + i], 0));
    }
  }

  static Shape per_axis(const Node& node, std::string_view name, std::size_t count,
                        std::int64_t least) {
    Shape given = bounded(name, node.get<Shape>(name, Shape(count, least)), least);
    if (given.size() != count) refuse("{}={} has to have {} numbers", name, given, count);
    return given;
  }

  [[nodiscard]] bool is_same() const { return auto_pad.starts_with("SAME"); }
  [[nodiscard]] std::int64_t span(std::size_t axis) const {
    return (kernel[axis] - 1) * dilations[axis] + 1;
  }

  void spread_padding(std::size_t axis, std::int64_t total) {
    pads[axis] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    pads[rank + axis] = total - pads[axis];
  }

  [[nodiscard]] PoolOptions pooling(bool count_include_pad) const {
    return {strides, pads, dilations, ceil_mode, count_include_pad};
  }

  /// The elements of each window of `x`, on a new last axis.
  [[nodiscard]] Value taps(Value x, const Value& fill) const {
    const Shape steps = max_pool(x, kernel, pooling(false)).shape();
    Shape after(rank + 2, 0);
    for (std::size_t i = 0; i < rank; ++i)
      after[2 + i] = std::max<std::int64_t>(
          (steps[2 + i] - 1) * strides[i] + span(i) - pads[i] - x.shape()[2 + i], 0);
    x = pad(x, joined({0, 0}, sub_shape(pads, 0, std::ssize(kernel))), after, "constant", fill);
    for (std::int64_t i = 0; i < std::ssize(kernel); ++i)
      x = slice(slice(unfold(x, 2 + i, span(i), strides[i]), -1, 0, span(i), dilations[i]), 2 + i,
                0, steps[2 + i]);
    return reshape(x, joined(steps, {product(kernel)}));
  }

  std::size_t rank;
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads;
  std::string auto_pad;
  bool ceil_mode;
};

Window pool_window(const Node& node) {
  return {node, node.get<Shape>("kernel_shape"), node.shape()};
}

Value with_bias(const Node& node, const Value& y) {
  return node.given(2) ? y + along_axis(node[2], 0, node.rank() - 1) : y;
}

Results transposed_convolution(Node& node) {
  Window window(node, sub_shape(node.shape(1), 2));
  Shape extra = Window::per_axis(node, "output_padding", window.rank, 0);
  const Shape wanted = bounded("output_shape", node.get<Shape>("output_shape", Shape()), 0);
  for (std::size_t i = 0; i < window.rank && (window.is_same() || !wanted.empty()); ++i) {
    const std::int64_t size = bounded("a size", node.shape().at(2 + i), 0);
    const std::int64_t target =
        wanted.empty() ? size * window.strides[i] : wanted.at(wanted.size() - window.rank + i);
    const std::int64_t excess = (size - 1) * window.strides[i] - target + extra[i] + window.span(i);
    window.spread_padding(i, std::max<std::int64_t>(excess, 0));
    extra[i] -= std::min<std::int64_t>(excess, 0);
  }
  return with_bias(
      node, conv_transpose(
                node[0], node[1],
                {window.strides, window.pads, window.dilations, node.integer("group", 1)}, extra));
}

Results max_pool_with_indices(Node& node) {
  const Window window = pool_window(node);
  const Value y = max_pool(node[0], window.kernel, window.pooling(false));
  if (!node.wants(1)) return y;
  const Shape& shape = node.shape();
  // In column-major order, the spatial axes are numbered in reverse.
  const Axes spatial = axis_range(2, node.rank());
  const Axes order =
      joined({0, 1}, node.flag("storage_order") ? Axes(spatial.rbegin(), spatial.rend()) : spatial);
  const Value places =
      permute(reshape(node.positions(product(shape)), permute(node[0], order).shape()), order);
  const Value taps = window.taps(node[0], 0);
  const Value indices = window.taps(places, -1);
  const Value is_largest = (indices >= 0) * ((taps == unsqueeze(y, -1)) + isnan(taps));
  return {y, squeeze(gather(indices, argmax(cast(is_largest, DType::i32), -1, true), -1), {-1})};
}

Results average_pool(Node& node) {
  const Window window = pool_window(node);
  return avg_pool(node[0], window.kernel, window.pooling(node.flag("count_include_pad")));
}

Value lp_norm(const Node& node, const Value& x, const Axes& axes, bool keepdims) {
  const auto p = static_cast<double>(node.size("p", 1, 2));
  return cast(pow(sum(pow(abs(widened(x)), p), axes, keepdims), 1 / p), x.dtype());
}

Axes spatial_axes(const Node& node) {
  if (node.rank() < 3) refuse("an input of shape {} has no spatial axes", node.shape());
  return axis_range(2, node.rank());
}

Results max_unpool(Node& node) {
  const Window window = pool_window(node);
  Shape shape = node.shape();
  for (std::size_t i = 0; i < window.rank; ++i)
    shape[2 + i] = (bounded("a size", shape[2 + i], 1) - 1) * window.strides[i] + window.span(i) -
                   window.pads[i] - window.pads[window.rank + i];
  if (node.given(2) && node.integers(2) != shape)
    unsupported(
        "an output_shape other than {} is not supported, because implementations disagree on what "
        "the indices then mean",
        shape);
  return reshape(index_copy(zeros(node.graph(), {product(shape)}, node.dtype()), flattened(node[1]),
                            flattened(node[0])),
                 shape);
}

Results columns_to_image(Node& node) {
  const Shape image = bounded("image_shape", node.integers(1), 1);
  const Window window(node, node.integers(2), joined({1, 1}, image));
  const std::int64_t pixels = product(image);
  // Padding is sent to one extra pixel.
  const Value places = window.taps(reshape(node.positions(pixels), joined({1, 1}, image)), pixels);
  const Value index = flattened(transpose(reshape(places, {-1, product(window.kernel)})));
  const Shape planes{node.shape().at(0),
                     exact_quotient(node.shape().at(1), product(window.kernel))};
  const Value totals = index_add(zeros(node.graph(), joined(planes, {pixels + 1}), node.dtype()),
                                 index, reshape(node[0], joined(planes, index.shape())), 2);
  return reshape(slice(totals, 2, 0, pixels), joined(planes, image));
}

}  // namespace

Value convolved(const Node& node, const Value& x, const Value& w) {
  const Window window(node, sub_shape(w.shape(), 2), x.shape());
  return conv(x, w, {window.strides, window.pads, window.dilations, node.integer("group", 1)});
}

Ops window_ops() {
  using N = Node&;
  const std::string sliding = "auto_pad dilations kernel_shape pads strides ";
  return {
      {"AveragePool", 1, sliding + "ceil_mode count_include_pad", average_pool},
      {"Col2Im", 3, "dilations pads strides", columns_to_image},
      {"Conv", 3, sliding + "group",
       [](N node) { return with_bias(node, convolved(node, node[0], node[1])); }, kHasWeights},
      {"ConvTranspose", 3, sliding + "group output_padding output_shape", transposed_convolution,
       kHasWeights},
      {"GlobalAveragePool", 1, "", [](N node) { return mean(node[0], spatial_axes(node), true); }},
      {"GlobalLpPool", 1, "p",
       [](N node) { return lp_norm(node, node[0], spatial_axes(node), true); }},
      {"GlobalMaxPool", 1, "", [](N node) { return max(node[0], spatial_axes(node), true); }},
      {"LpPool", 1, sliding + "ceil_mode p",
       [](N node) { return lp_norm(node, pool_window(node).taps(node[0], 0), {-1}, false); }},
      {"MaxPool", 1, sliding + "ceil_mode storage_order", max_pool_with_indices},
      {"MaxUnpool", 3, "kernel_shape pads strides", max_unpool}};
}

}  // namespace kbay::onnx
