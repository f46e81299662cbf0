// Finds a fixed graph, at any values of its named sizes, among the ops that the planner shows.
#pragma once

#include <cstring>
#include <kbay/sdk.hpp>
#include <map>
#include <optional>

namespace sdk = kbay::sdk;
using Numbers = std::vector<std::int64_t>;

constexpr int kMostArguments = 24;

struct NodePattern {
  std::string_view op;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::map<std::string_view, std::vector<double>> attributes;
};

struct TensorPattern {
  kbay_dtype dtype;
  Numbers shape;
  Numbers strides;
  int argument;                            ///< its place among the kernel's arguments, or -1
  std::optional<std::uint64_t> literal{};  ///< the bits of a number in the graph
};

struct Pattern {
  std::vector<NodePattern> nodes;
  std::vector<std::pair<int, int>>
      sizes;  ///< for each named size, a tensor and an axis that has it
  std::vector<TensorPattern> (*tensors)(const Numbers& sizes);
};

struct Match {
  sdk::Nodes nodes;
  Numbers sizes;
  std::map<int, int> arguments;  ///< the graph's tensor for each of the kernel's arguments
  std::vector<sdk::Layout> layouts;
};

inline bool has_attributes(const kbay_node& node, const NodePattern& wanted) {
  const auto is_wanted = [&](const kbay_attribute* given) {
    const auto found = wanted.attributes.find(given->name);
    // The attribute of a broadcast only repeats the shape of its result.
    return found != wanted.attributes.end() &&
           (wanted.op == "broadcast" ||
            found->second == (given->kind == KBAY_ATTRIBUTE_REAL
                                  ? std::vector{given->real}
                                  : std::vector<double>(given->ints, given->ints + given->count)));
  };
  return node.attribute_count == std::ssize(wanted.attributes) &&
         std::all_of(node.attributes, node.attributes + node.attribute_count, is_wanted);
}

/// Extends `ids`, which maps the pattern's tensors to the graph's, if the node is the wanted one.
inline bool match_node(const sdk::Graph& graph, int index, const NodePattern& wanted,
                       std::map<int, int>& ids) {
  const kbay_node& node = graph.node(index);
  if (node.op != wanted.op || node.input_count != std::ssize(wanted.inputs) ||
      node.output_count != std::ssize(wanted.outputs) || !has_attributes(node, wanted))
    return false;
  std::map<int, int> extended = ids;
  for (int i = 0; i < node.input_count; ++i) {
    const auto [entry, is_new] = extended.emplace(wanted.inputs[i], node.inputs[i]);
    if (entry->second != node.inputs[i] || (is_new && graph.tensor(node.inputs[i]).producer >= 0))
      return false;
  }
  for (int i = 0; i < node.output_count; ++i) extended[wanted.outputs[i]] = node.outputs[i];
  ids = std::move(extended);
  return true;
}

/// Adds the tensor to `found`, if it is the wanted one.
inline bool match_tensor(const sdk::Graph& graph, int id, const TensorPattern& wanted,
                         Match& found) {
  const kbay_tensor& tensor = graph.tensor(id);
  if (tensor.dtype != wanted.dtype || !std::ranges::equal(sdk::shape(tensor), wanted.shape) ||
      sdk::element_count(tensor) == 0)
    return false;
  if (wanted.literal)
    return tensor.literal != nullptr &&
           std::memcmp(tensor.literal, &*wanted.literal, sdk::size_of(tensor.dtype)) == 0;
  if (tensor.producer >= 0 && sdk::leaves(graph, found.nodes, id) != (wanted.argument >= 0))
    return false;
  if (wanted.argument < 0) return true;
  for (const auto& [argument, other] : found.arguments) {
    if (other == id) return false;  // two arguments might need it in two layouts
  }
  found.arguments[wanted.argument] = id;
  // The runtime copies a tensor into any layout but a broadcast.
  const sdk::Layout layout{id, wanted.strides};
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (wanted.strides[axis] == 0) return sdk::has_strides(tensor, layout);
  }
  found.layouts.push_back(layout);
  return true;
}

inline std::optional<Match> match(const Pattern& pattern, const sdk::Graph& graph) {
  Match found;
  std::map<int, int> ids;
  for (const NodePattern& wanted : pattern.nodes) {
    const int end = found.nodes.empty() ? 1 : graph.node_count();  // an offer starts at node 0
    int index = 0;
    while (index < end &&
           (sdk::holds(found.nodes, index) || !match_node(graph, index, wanted, ids)))
      ++index;
    if (index == end) return std::nullopt;
    found.nodes.insert(std::ranges::upper_bound(found.nodes, index), index);
  }
  for (const auto& [tensor, axis] : pattern.sizes)
    found.sizes.push_back(graph.tensor(ids[tensor]).shape[axis]);
  for (int place = 0; const TensorPattern& wanted : pattern.tensors(found.sizes)) {
    if (!match_tensor(graph, ids[place++], wanted, found)) return std::nullopt;
  }
  return found;
}
