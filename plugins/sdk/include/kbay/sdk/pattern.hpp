#pragma once

#include <kbay/sdk/fusion.hpp>

namespace kbay::sdk {

/// Matches a chain of `ops` that starts at node 0, and returns its nodes, or an empty list. Each
/// node must be the only consumer of the previous result, and its other inputs must be graph
/// inputs. All tensors must have `dtype`, and no attribute outside `attributes` is allowed. In the
/// built step, the nodes are renumbered 0, 1 and so on.
inline Nodes match(const Graph& graph, std::initializer_list<std::string_view> ops,
                   kbay_dtype dtype, std::initializer_list<std::string_view> attributes = {}) {
  Nodes chain;
  const auto is_typed = [&](int id) { return graph.tensor(id).dtype == dtype; };
  const auto continues = [&](int node) {
    bool is_linked = chain.empty();
    for (const int id : inputs(graph.node(node))) {
      if (graph.tensor(id).producer < 0) continue;
      if (graph.tensor(id).producer != chain.back()) return false;
      is_linked = true;
    }
    return is_linked;
  };
  for (const std::string_view op : ops) {
    int node = chain.empty() ? 0 : chain.back() + 1;
    while (node < graph.node_count() && !continues(node)) ++node;
    if (node == graph.node_count() || !graph.matches(node, {op}, attributes) ||
        !std::ranges::all_of(inputs(graph.node(node)), is_typed) ||
        !std::ranges::all_of(outputs(graph.node(node)), is_typed))
      return {};
    chain.push_back(node);
  }
  for (std::size_t i = 0; i + 1 < chain.size(); ++i) {
    for (const int id : outputs(graph.node(chain[i]))) {
      if (leaves(graph, chain, id)) return {};
    }
  }
  return chain;
}

}  // namespace kbay::sdk
