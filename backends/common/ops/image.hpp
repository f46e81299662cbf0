// Parses convolution and pooling nodes into structs.
#pragma once

#include <array>
#include <kbay/sdk/engine.hpp>

namespace kbay::sdk {

using Pair = std::array<std::int64_t, 2>;  ///< {height, width}

inline Pair pair_attribute(const kbay_node& node, std::string_view name) {
  const Sizes given = attribute(node, name);
  return given.empty() ? Pair{1, 1} : Pair{given[0], given[1]};
}

struct Window {
  Pair kernel;
  Pair stride;
  Pair padding;
  Pair dilation;

  Window(const kbay_node& node, Pair kernel_size)
      : kernel(kernel_size),
        stride(pair_attribute(node, "stride")),
        padding(pair_attribute(node, "padding")),
        dilation(pair_attribute(node, "dilation")) {}

  [[nodiscard]] std::int64_t taps() const { return kernel[0] * kernel[1]; }
};

/// A conv2d or one of its gradients. x, w and y are named as in y = conv2d(x, w), whichever of them
/// this node computes.
struct Convolution {
  enum class Kind { forward, input_grad, weight_grad };
  Kind kind = Kind::forward;
  int x;
  int w;
  int y;
  Window window;
  std::int64_t groups;

  static bool is_at(const Graph& graph, int node) {
    return graph.matches(node, {"conv2d", "conv2d_input_grad", "conv2d_weight_grad"},
                         {"size", "kernel_size", "stride", "padding", "dilation", "groups"});
  }

  explicit Convolution(const Graph& graph)
      : x(graph.node(0).inputs[0]),
        w(graph.node(0).inputs[1]),
        y(graph.node(0).outputs[0]),
        window(graph.node(0), {}),
        groups(attribute(graph.node(0), "groups")[0]) {
    if (graph.op(0) == "conv2d_input_grad") {
      kind = Kind::input_grad;
      std::swap(x, y);
    } else if (graph.op(0) == "conv2d_weight_grad") {
      kind = Kind::weight_grad;
      std::swap(w, y);
    }
    window.kernel = {graph.tensor(w).shape[2], graph.tensor(w).shape[3]};
  }

  [[nodiscard]] double flops(const Graph& graph) const {
    return 2 * static_cast<double>(element_count(graph.tensor(y))) *
           static_cast<double>(graph.tensor(w).shape[1] * window.taps());
  }
};

struct Pooling {
  bool averages;
  bool counts_padding;
  Window window;

  static bool is_at(const Graph& graph, int node) {
    return graph.matches(
        node, {"max_pool2d", "avg_pool2d"},
        {"kernel_size", "stride", "padding", "dilation", "ceil_mode", "count_include_pad"});
  }

  /// The reason for a direct pooling kernel to decline node 0, or null if it can run it.
  static const char* obstacle(const Graph& graph) {
    constexpr std::int64_t kMostTaps = 128;  // a longer sum could exceed the error tolerance
    if (!is_at(graph, 0)) return "it runs pooling";
    return Pooling(graph).window.taps() > kMostTaps
               ? "so large a window is better run as a reduction"
               : nullptr;
  }

  explicit Pooling(const Graph& graph)
      : averages(graph.op(0) == "avg_pool2d"),
        counts_padding(averages && attribute(graph.node(0), "count_include_pad")[0] != 0),
        window(graph.node(0), pair_attribute(graph.node(0), "kernel_size")) {}
};

/// The dense NHWC layout, which for weights is OHWI.
inline Layout channels_last(const Graph& graph, int id) {
  const std::int64_t* size = graph.tensor(id).shape;
  const std::int64_t channels = std::max<std::int64_t>(size[1], 1);
  return {id, {size[2] * size[3] * channels, 1, size[3] * channels, channels}};
}

}  // namespace kbay::sdk
