#pragma once

#include <unordered_map>
#include <unordered_set>

#include "graph/op.hpp"

namespace kbay::detail {

using ValueId = std::int32_t;
using NodeId = std::int32_t;
constexpr std::int32_t kNone = -1;
constexpr std::size_t kMaxNodes = 1'000'000;

struct Node {
  const OpDef* op = nullptr;
  std::vector<ValueId> inputs{};
  std::vector<ValueId> outputs{};
  Attributes attributes{};
  int line = 0;
};

struct ValueData {
  Type type;
  NodeId producer = kNone;
  int input = kNone;  ///< its place among the graph's inputs
};

struct GraphPort {
  Port port;
  ValueId value = kNone;
};

/// Nodes are in the order in which they were added, so producers come first.
struct GraphData {
  std::vector<ValueData> values;
  std::vector<Node> nodes;
  std::vector<GraphPort> inputs;
  std::vector<GraphPort> outputs;
  std::unordered_map<std::string, ValueId> input_names;
  std::unordered_set<std::string> output_names;
  std::unordered_set<ValueId> overwritten;
  int current_line = 0;  ///< given to new nodes, while text is being parsed

  const Node& add(Node node, std::vector<Type> output_types);
  /// For each node, whether an output or an overwrite depends on it.
  [[nodiscard]] std::vector<bool> live_nodes() const;
};

bool starts_name(char c);
bool continues_name(char c);
bool is_reserved_word(std::string_view name);

}  // namespace kbay::detail
