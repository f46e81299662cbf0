// Device-independent helpers for reductions, concat, pad and unscale.
#pragma once

#include <kbay/sdk/engine.hpp>

namespace kbay::sdk {

inline bool is_reduction(const Graph& graph, int node) {
  return graph.matches(node, {"sum", "mean", "max", "min", "all", "any"}, {"axes", "keepdims"});
}

/// The stride of a reduction's result along each axis of its input. It is 0 on reduced axes.
inline std::vector<std::int64_t> result_strides(const Graph& graph, int node) {
  const Sizes axes = attribute(graph.node(node), "axes");
  const bool keeps_axes = graph.output(node).rank == graph.input(node).rank;
  const std::int64_t* stride = graph.output(node).strides;
  std::vector<std::int64_t> along;
  for (int axis = 0; axis < graph.input(node).rank; ++axis) {
    const bool reduced = std::find(axes.begin(), axes.end(), axis) != axes.end();
    along.push_back(reduced ? 0 : *stride);
    if (keeps_axes || !reduced) ++stride;
  }
  return along;
}

/// The first reduction that can be fused to `chain`, with the chain's nodes that precede it. Empty
/// if there is none.
inline Nodes with_final_reduction(const Graph& graph, const Nodes& chain) {
  for (int closing = 1; closing < graph.node_count(); ++closing) {
    if (!is_reduction(graph, closing)) continue;
    Nodes closed = fusable_nodes(
        graph, [&](int node) { return node == closing || (node < closing && holds(chain, node)); });
    if (closed.back() == closing) return closed;
  }
  return {};
}

inline bool is_assembly(const Graph& graph, int node) {
  return graph.matches(node, {"concat", "pad"}, {"axis", "before", "after"});
}

struct Part {
  int tensor;
  std::int64_t offset;  ///< in bytes from the start of the output
};

/// The non-empty inputs of a concat or a pad, with their offsets in the output.
inline std::vector<Part> assembled_parts(const Graph& graph, int index) {
  const kbay_node& node = graph.node(index);
  const kbay_tensor& result = graph.output(index);
  const Sizes before = attribute(node, "before");
  const Sizes along = attribute(node, "axis");
  std::int64_t start = 0;
  for (std::size_t axis = 0; axis < before.size(); ++axis)
    start += before[axis] * result.strides[axis];
  std::vector<Part> parts;
  for (const int id : inputs(node)) {
    const kbay_tensor& part = graph.tensor(id);
    if (element_count(part) > 0) parts.push_back({id, start * size_of(result.dtype)});
    if (!along.empty()) start += part.shape[along[0]] * result.strides[along[0]];
  }
  return parts;
}

/// Whether the tensor is non-overlapping and dense, in any order of axes.
inline bool is_compact(const kbay_tensor& tensor) {
  std::int64_t reach = 1;
  for (int pass = 0; pass < tensor.rank; ++pass) {
    for (int axis = 0; axis < tensor.rank; ++axis) {
      if (tensor.strides[axis] == reach) reach *= tensor.shape[axis];
    }
  }
  return reach == element_count(tensor);
}

/// Offers node 0, an unscale, as an in-place step. It requests the same dense layout for each
/// gradient and its result, so that the kernel can treat both as flat arrays.
inline void offer_flat_unscale(const Proposal& proposal, std::uint32_t notes = 0) {
  const Graph& graph = proposal.graph;
  if (!graph.matches(0, {"unscale"})) return proposal.decline("it runs unscale");
  Offer offer{.seconds = estimate_seconds(graph, {0}, 0, *proposal.target.device),
              .notes = KBAY_NOTE_IN_PLACE | notes};
  const kbay_node& node = graph.node(0);
  for (int i = 0; i + 1 < node.input_count; ++i) {
    const kbay_tensor& gradient = graph.input(0, i);
    Layout layout = dense_layout(graph, node.inputs[i]);
    if (is_compact(gradient))
      layout.strides.assign(gradient.strides, gradient.strides + gradient.rank);
    offer.layouts.push_back(layout);
    layout.tensor = node.outputs[i];
    offer.layouts.push_back(layout);
  }
  proposal.offer(offer);
}

}  // namespace kbay::sdk
