#include "fusion.hpp"

#include <fmt/ranges.h>

#include <climits>
#include <ops/basic.hpp>

#include "matmul_rates.hpp"

namespace kbay::cuda::cudnn {
namespace {

using Index = std::int64_t;

bool is_allowed(kbay_dtype dtype) { return dtype == KBAY_F32 || sdk::is_half(dtype); }

struct Layout {
  Sizes sizes;
  Sizes strides;
};

/// Describes a tensor as a packed rank-3 cuDNN tensor, or returns nullopt if its strides do not
/// fit.
std::optional<Layout> packed(sdk::Sizes shape, sdk::Sizes strides, bool may_transpose) {
  const std::size_t last = shape.size() - 1;
  const auto extent = [&](std::size_t axis) { return strides[axis] == 0 ? 1 : shape[axis]; };
  const Index rows = extent(last - 1);
  const Index columns = extent(last);
  const auto lies = [&](Index down, Index across) {
    return (rows == 1 || strides[last - 1] == down) && (columns == 1 || strides[last] == across);
  };
  Layout layout{{1, rows, columns}, {rows * columns, columns, 1}};
  if (!lies(columns, 1)) {
    if (!may_transpose || !lies(1, rows)) return std::nullopt;
    layout.strides = {rows * columns, 1, rows};
  }
  Index batch = 1;
  for (std::size_t axis = last - 1; axis-- > 0;) {
    if (extent(axis) > 1 && strides[axis] != layout.sizes[0] * rows * columns) return std::nullopt;
    layout.sizes[0] *= extent(axis);
    batch *= shape[axis];
  }
  if ((layout.sizes[0] != 1 && layout.sizes[0] != batch) || batch * rows * columns > INT_MAX)
    return std::nullopt;
  return layout;
}

std::optional<Layout> in_memory(const kbay_tensor& tensor, bool may_transpose = false) {
  if (tensor.alignment < kAlignment) return std::nullopt;
  return packed(sdk::shape(tensor), sdk::strides(tensor), may_transpose);
}

/// Describes a tensor as packed channels-last. It may also be one broadcast value per channel.
std::optional<Layout> packed_image(const kbay_tensor& tensor) {
  Layout layout{Sizes(4), Sizes(4)};
  Index stride = 1;
  for (const int axis : {1, 3, 2, 0}) {
    layout.sizes[axis] = tensor.strides[axis] == 0 ? 1 : tensor.shape[axis];
    if (layout.sizes[axis] > 1 && tensor.strides[axis] != stride) return std::nullopt;
    layout.strides[axis] = stride;
    stride *= layout.sizes[axis];
  }
  const bool usual = stride == layout.sizes[1] || stride == sdk::element_count(tensor);
  return usual && stride <= INT_MAX && tensor.alignment >= kAlignment ? std::optional(layout)
                                                                      : std::nullopt;
}

bool holds_images(const sdk::Graph& graph) { return graph.op(0) != "matmul"; }

/// Whether cuDNN accepts it as a matmul operand: no broadcast rows or columns, and each one
/// aligned.
bool is_matrix(const kbay_tensor& tensor) {
  const std::optional<Layout> layout = in_memory(tensor, true);
  return layout && layout->sizes[1] == tensor.shape[tensor.rank - 2] &&
         layout->sizes[2] == tensor.shape[tensor.rank - 1] &&
         std::max(layout->strides[1], layout->strides[2]) * sdk::size_of(tensor.dtype) %
                 kAlignment ==
             0;
}

bool is_commutative(std::string_view op) {
  return sdk::is_one_of(op, {"add", "mul", "maximum", "minimum"});
}

/// The operand to pass first: the matmul's result, or else one that is not broadcast.
int leading_operand(const sdk::Graph& graph, int node) {
  if (!is_commutative(graph.op(node))) return 0;
  return graph.input(node, 0).producer < 0 || graph.input(node, 1).producer == 0 ? 1 : 0;
}

// tanh and gelu_tanh are excluded, because cuDNN computes them with only about 11 bits of accuracy.
bool may_follow(const sdk::Graph& graph, int node) {
  if (!graph.matches(node, {"cast"}, {"dtype"}) &&
      !graph.matches(node, {"add", "sub", "mul", "div", "maximum", "minimum", "neg", "abs", "sqrt",
                            "rsqrt", "exp", "log", "erf", "relu", "sigmoid", "silu", "gelu"})) {
    return false;
  }
  const auto inputs = sdk::inputs(graph.node(node));
  const auto usable = [&](int id) {
    const kbay_tensor& tensor = graph.tensor(id);
    // Intermediates are f32, so a cast that rounds has to end the chain.
    if (tensor.producer >= 0)
      return graph.op(tensor.producer) != "cast" || tensor.dtype == KBAY_F32;
    if (tensor.literal != nullptr) return tensor.dtype == KBAY_F32;
    if (!holds_images(graph)) return is_allowed(tensor.dtype) && in_memory(tensor);
    const bool convolved = std::ranges::count(sdk::inputs(graph.node(0)), id) > 0;
    return is_allowed(tensor.dtype) && tensor.rank == 4 && !convolved && packed_image(tensor);
  };
  const int first = graph.input(node, leading_operand(graph, node)).producer;
  const bool ordered = first == 0 || (first > 0 && graph.tensor(inputs.back()).producer != 0);
  return is_allowed(graph.output(node).dtype) && ordered &&
         std::all_of(inputs.begin(), inputs.end(), usable);
}

bool may_close(const sdk::Graph& graph, int node) {
  if (graph.op(node) != "sum" || graph.output(node).dtype != KBAY_F32) return false;
  const sdk::Sizes axes = sdk::attribute(graph.node(node), "axes");
  return axes.front() >= graph.input(node).rank - 2;
}

std::optional<Tensor> lower_tensor(const sdk::Graph& graph, const sdk::Nodes& nodes, int id) {
  using Kind = Tensor::Kind;
  const kbay_tensor& tensor = graph.tensor(id);
  const int producer = tensor.producer;
  if (tensor.literal != nullptr && tensor.dtype == KBAY_F32) {
    const Sizes ones(holds_images(graph) ? 4 : 3, 1);
    return Tensor{id,   Kind::literal, KBAY_F32,
                  ones, ones,          *static_cast<const float*>(tensor.literal)};
  }
  Kind kind = producer < 0 ? Kind::input : Kind::output;
  std::optional<Layout> layout;
  if (producer >= 0 && !sdk::leaves(graph, nodes, id)) kind = Kind::intermediate;
  if (holds_images(graph)) {
    layout = packed_image(tensor);
  } else if (kind == Kind::intermediate) {
    layout = packed(sdk::shape(tensor), sdk::dense_layout(graph, id).strides, false);
  } else if (producer >= 0 && sdk::is_reduction(graph, producer)) {
    if (tensor.alignment < kAlignment) return std::nullopt;
    layout = packed(sdk::shape(graph.input(producer)), sdk::result_strides(graph, producer), false);
  } else {
    layout = in_memory(tensor, producer < 0);
  }
  if (!layout) return std::nullopt;
  return Tensor{id, kind, kind == Kind::intermediate ? KBAY_F32 : tensor.dtype, layout->sizes,
                layout->strides};
}

}  // namespace

std::string key_of(const Fusion& fusion) {
  std::string key = fmt::format("|{} {}", fusion.strict, fusion.architecture);
  for (const Tensor& tensor : fusion.tensors)
    key += fmt::format("|{} {} {} {} {} {:a}", tensor.id, static_cast<int>(tensor.kind),
                       tensor.dtype, tensor.sizes, tensor.strides, tensor.literal);
  for (const Operation& operation : fusion.operations) {
    const auto [scale, from_first, from_last, has_bias, has_counts] = operation.attention;
    key += fmt::format("|{} {} {} {} {:a} {} {} {} {}", operation.op, operation.inputs,
                       operation.output, operation.further_outputs, scale, from_first, from_last,
                       has_bias, has_counts);
    if (const std::optional<sdk::Window>& window = operation.window)
      key += fmt::format(" {} {} {}", window->padding, window->stride, window->dilation);
  }
  return key;
}

sdk::Nodes followers(const sdk::Graph& graph) {
  return sdk::fusable_nodes(graph, [&](int node) { return may_follow(graph, node); });
}

std::string matmul_obstacle(const sdk::Graph& graph, const kbay_target& target) {
  if (!is_allowed(graph.output(0).dtype)) return "it takes f32, f16 and bf16";
  if (graph.output(0).dtype == KBAY_F32 && !may_use_tf32(graph, target))
    return "it computes f32 as TF32, which is not allowed";
  const kbay_tensor& left = graph.input(0, 0);
  const kbay_tensor& right = graph.input(0, 1);
  if (sdk::element_count(left) == 0 || !is_matrix(left) || !is_matrix(right) ||
      sdk::shape(right).back() * sdk::size_of(right.dtype) % kAlignment != 0) {
    return "it needs packed matrices whose rows are multiples of 16 bytes";
  }
  const Index batch = sdk::element_count(graph.output(0)) / in_memory(left, true)->sizes[1] /
                      in_memory(right, true)->sizes[2];
  return in_memory(left, true)->sizes[0] == batch ? "" : "it cannot broadcast the left operand";
}

std::vector<sdk::Nodes> fusable_sets(const sdk::Graph& graph) {
  const sdk::Nodes chain = followers(graph);
  const sdk::Nodes closed = sdk::with_final_reduction(graph, chain);
  if (!closed.empty() && may_close(graph, closed.back())) return {closed, chain};
  return {chain};
}

std::optional<Fusion> lower(const sdk::Graph& graph, const sdk::Nodes& nodes) {
  Fusion fusion;
  std::vector<bool> lowered(graph.tensor_count());
  for (const int index : nodes) {
    const kbay_node& node = graph.node(index);
    Operation operation{node.op, {node.inputs, node.inputs + node.input_count}, node.outputs[0]};
    if (leading_operand(graph, index) == 1) std::swap(operation.inputs[0], operation.inputs[1]);
    for (const int id : {operation.inputs.front(), operation.inputs.back(), operation.output}) {
      if (lowered[id]) continue;
      const std::optional<Tensor> tensor = lower_tensor(graph, nodes, id);
      if (!tensor) return std::nullopt;
      fusion.tensors.push_back(*tensor);
      lowered[id] = true;
    }
    fusion.operations.push_back(operation);
  }
  return fusion;
}

}  // namespace kbay::cuda::cudnn
