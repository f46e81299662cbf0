#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "graph/op.hpp"

namespace kbay::detail {

using ValueId = std::int32_t;
using NodeId = std::int32_t;
constexpr std::int32_t kNone = -1;
constexpr std::size_t kMaxNodes = 1'000'000;

/// What the transforms are told about a node.
struct Marks {
  bool keeps_precision = false;
  int recomputed = 0;  ///< the group whose values the backward pass computes again, or 0
  std::optional<DType> precision{};  ///< in place of autocast's own low type
  std::string_view written_as{};     ///< the shorthand op that the node is a part of, if any
  bool has_checked_indices = false;  ///< another node reports any bad index, with the user's limit
};

struct Node {
  const OpDef* op = nullptr;
  std::vector<ValueId> inputs{};
  std::vector<ValueId> outputs{};
  Attributes attributes{};
  int line = 0;
  Marks marks{};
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
  Marks marks;           ///< given to new nodes
  /// Set by `grad` and `unscale`. In training, a NaN is the only sign of divergence or of a loss
  /// scale that is too high, so no engine may lose one.
  bool needs_exact_specials = false;

  const Node& add(Node node, std::vector<Type> output_types);
  /// The place of the input that `value` is a view or a cast of; or kNone.
  [[nodiscard]] int input_behind(ValueId value) const;
  /// For each node, whether an output, an overwrite or a collective depends on it.
  [[nodiscard]] std::vector<bool> live_nodes() const;
  /// In ascending order, the producers of `results` and of their inputs, as far as `passes` lets.
  [[nodiscard]] std::vector<NodeId> ancestors(std::vector<ValueId> results,
                                              const std::function<bool(ValueId)>& passes) const;
};

/// Sets the marks of the nodes that are added while it lives.
class MarkScope {
 public:
  MarkScope(GraphData& graph, Marks marks)
      : graph_(graph), outer_(std::exchange(graph.marks, marks)) {}
  MarkScope(const MarkScope&) = delete;
  MarkScope& operator=(const MarkScope&) = delete;
  ~MarkScope() { graph_.marks = outer_; }

 private:
  GraphData& graph_;
  Marks outer_;
};

/// Whether it is a reshape, a permute or a transpose, which show each element once.
bool only_reorders(const Node& node);
/// The op and attributes of the view that undoes such a node, whose operand has `shape`.
Node inverse_of_view(const Node& node, const Shape& shape);

/// Appends bytes that are equal for two nodes with the same op, operands and attributes.
void append_call_key(std::string& key, const Node& node);

/// The node that gives `value` if it is this op, until the graph next grows; or null.
const Node* producer_of(const Value& value, std::string_view op);
/// The number, if `value` is a literal.
std::optional<double> number_in(const Value& value);

bool starts_name(char c);
bool continues_name(char c);
bool is_reserved_word(std::string_view name);
/// A name as graph text writes it: in backquotes, if it needs them. Exported for `kbay` alone.
KBAY_API std::string spelling_of(std::string_view name);

}  // namespace kbay::detail
