// Choosing nodes to fuse, and estimating their time.
#pragma once

#include <kbay/sdk/graph.hpp>
#include <vector>

namespace kbay::sdk {

using Nodes = std::vector<std::int32_t>;

inline bool holds(const Nodes& nodes, int node) {
  return std::binary_search(nodes.begin(), nodes.end(), node);
}

/// Returns node 0 and all accepted nodes that are connected to it through other accepted nodes. The
/// set includes the producers of its nodes' inputs, as kbay_offer requires.
template <class Accepts>
Nodes fusable_nodes(const Graph& graph, Accepts accepts) {
  Nodes runnable{0};
  for (int node = 1; node < graph.node_count(); ++node) {
    const auto ids = inputs(graph.node(node));
    const auto available = [&](std::int32_t id) {
      return graph.tensor(id).producer < 0 || holds(runnable, graph.tensor(id).producer);
    };
    if (accepts(node) && std::all_of(ids.begin(), ids.end(), available)) runnable.push_back(node);
  }

  std::vector<bool> connected(graph.node_count());
  connected[0] = true;
  for (bool grew = true; grew;) {
    grew = false;
    for (const int node : runnable) {
      for (const std::int32_t id : inputs(graph.node(node))) {
        const int producer = graph.tensor(id).producer;
        if (producer >= 0 && connected[node] != connected[producer])
          grew = connected[node] = connected[producer] = true;
      }
    }
  }
  std::erase_if(runnable, [&](int node) { return !connected[node]; });
  return runnable;
}

/// Whether a tensor that `nodes` produce would have to be written to memory.
inline bool leaves(const Graph& graph, const Nodes& nodes, int id) {
  for (int node = 0; node < graph.node_count(); ++node) {
    const auto ids = inputs(graph.node(node));
    if (!holds(nodes, node) && std::find(ids.begin(), ids.end(), id) != ids.end()) return true;
  }
  return escapes(graph.tensor(id));
}

/// Whether an engine may request the tensor prepacked. The packed form replaces the original for
/// the whole step, so the tensor must be a constant that is used only once.
inline bool may_pack(const Graph& graph, const Nodes& nodes, int id) {
  std::ptrdiff_t uses = 0;
  for (const int node : nodes) uses += std::ranges::count(inputs(graph.node(node)), id);
  const kbay_tensor& tensor = graph.tensor(id);
  return (tensor.flags & KBAY_TENSOR_CONSTANT) != 0 && element_count(tensor) > 0 && uses == 1;
}

/// Estimates the time of `nodes` as one fused step that does `flops` and reads or writes each input
/// and output once.
inline double estimate_seconds(const Graph& graph, const Nodes& nodes, double flops,
                               const kbay_device_info& device) {
  std::vector<bool> moved(graph.tensor_count());
  for (const int node : nodes) {
    for (const std::int32_t id : inputs(graph.node(node)))
      moved[id] = moved[id] || graph.tensor(id).producer < 0;
    for (const std::int32_t id : outputs(graph.node(node))) moved[id] = leaves(graph, nodes, id);
  }
  double total = 0;
  for (int id = 0; id < graph.tensor_count(); ++id) {
    if (!moved[id]) continue;
    const kbay_tensor& tensor = graph.tensor(id);
    auto bytes = static_cast<double>(size_of(tensor.dtype));
    for (int axis = 0; axis < tensor.rank; ++axis)
      bytes *= tensor.strides[axis] == 0 ? 1 : static_cast<double>(tensor.shape[axis]);
    total += bytes;
  }
  return device.launch_seconds + flops / device.flops_per_second + total / device.bytes_per_second;
}

/// The time that the runtime takes to copy a tensor into another layout.
inline double copy_seconds(const kbay_tensor& tensor, const kbay_device_info& device) {
  const auto bytes = static_cast<double>(element_count(tensor) * size_of(tensor.dtype));
  return device.launch_seconds + 2 * bytes / device.bytes_per_second;
}

inline double matmul_flops(const Graph& graph, int node) {
  return 2 * static_cast<double>(element_count(graph.output(node))) *
         static_cast<double>(shape(graph.input(node)).back());
}

}  // namespace kbay::sdk
