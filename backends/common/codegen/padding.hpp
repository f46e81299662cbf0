// Rows that are padded to 16 bytes, which cuBLASLt and vector accesses need to be fast.
#pragma once

#include <kbay/sdk/engine.hpp>

namespace kbay::codegen {

/// Whether the runtime would give a result any layout without a copy. Such a temporary has the full
/// alignment, and an output of the graph usually has not.
inline bool has_free_layout(const kbay_tensor& result) {
  return result.alignment >= KBAY_BUFFER_ALIGNMENT;
}

/// Dense, but with each line along the axis `inner`, one of the last two, padded.
inline sdk::Layout padded_layout(const sdk::Graph& graph, int id, int inner) {
  const kbay_tensor& tensor = graph.tensor(id);
  // All floating dtypes are padded alike, so that a cast keeps the layout.
  const std::int64_t step = tensor.dtype == KBAY_I8 ? 16 : 8;
  sdk::Layout layout{id, std::vector<std::int64_t>(tensor.rank, 1), 16};
  std::int64_t stride = (tensor.shape[inner] + step - 1) / step * step;
  for (int axis = tensor.rank; axis-- > 0;) {
    if (axis == inner) continue;
    layout.strides[axis] = stride;
    stride *= tensor.shape[axis];
  }
  return layout;
}

/// Pads the temporaries of `nodes` that have the shape of a padded input. A matmul further on then
/// needs no padded copy.
inline std::vector<sdk::Layout> padded_like_inputs(const sdk::Graph& graph,
                                                   const sdk::Nodes& nodes) {
  const kbay_tensor* padded = nullptr;
  std::vector<sdk::Layout> layouts;
  for (const int node : nodes) {
    for (const int id : sdk::inputs(graph.node(node))) {
      const kbay_tensor& input = graph.tensor(id);
      if (input.rank > 1 && input.strides[input.rank - 2] > input.shape[input.rank - 1] &&
          sdk::has_strides(input, padded_layout(graph, id, input.rank - 1)))
        padded = &input;
    }
    const int result = graph.node(node).outputs[0];
    // The runtime makes a copy to get a certain layout.
    if (padded != nullptr && graph.op(node) != "copy" &&
        sdk::same_shape(graph.tensor(result), *padded) && sdk::leaves(graph, nodes, result) &&
        has_free_layout(graph.tensor(result)))
      layouts.push_back(padded_layout(graph, result, padded->rank - 1));
  }
  return layouts;
}

}  // namespace kbay::codegen
