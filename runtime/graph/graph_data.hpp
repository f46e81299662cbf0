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

/// Annotations on a node, for graph transforms such as grad and autocast.
struct Marks {
  bool keeps_precision = false;
  int recomputed = 0;                ///< the activation checkpointing group, or 0
  std::optional<DType> precision{};  ///< overrides autocast's low dtype
  std::string_view written_as{};     ///< the shorthand op that expanded into this node, if any
  /// Another node already reports bad indices, with the limit that the user knows.
  bool has_checked_indices = false;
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
  int input = kNone;  ///< its index among the graph's inputs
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
  std::vector<int> never_packed;  ///< constant inputs that engines have to read in place
  int current_line = 0;           ///< given to new nodes, while text is being parsed
  Marks marks;                    ///< given to new nodes
  /// Set by `grad` and `unscale`. In training, a NaN is the only sign of divergence or of too high
  /// a loss scale, so every engine must propagate it.
  bool needs_exact_specials = false;
  /// Set once nothing more will be added, so that a plan can share the graph without a copy.
  bool is_final = false;

  const Node& add(Node node, std::vector<Type> output_types);
  /// The index of the input that `value` is a view or a cast of; or kNone.
  [[nodiscard]] int input_behind(ValueId value) const;
  /// For each node, whether an output, an overwrite or a collective depends on it.
  [[nodiscard]] std::vector<bool> live_nodes() const;
  /// The nodes that `results` depend on, in ascending order. The search only follows values for
  /// which `passes` is true.
  [[nodiscard]] std::vector<NodeId> ancestors(std::vector<ValueId> results,
                                              const std::function<bool(ValueId)>& passes) const;
};

/// Sets the marks of all nodes that are added during the scope.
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

/// Whether the node is a reshape, permute or transpose: a view with each element exactly once.
bool only_reorders(const Node& node);
/// The op and attributes of the view that undoes such a node, whose operand has `shape`.
Node inverse_of_view(const Node& node, const Shape& shape);

/// Appends a hash key that is equal for nodes with the same op, operands and attributes.
void append_call_key(std::string& key, const Node& node);

/// The producer of `value` if it is this op, or else null. Adding a node invalidates the pointer.
const Node* producer_of(const Value& value, std::string_view op);
/// The number, if `value` is a literal.
std::optional<double> number_in(const Value& value);

/// Graph text in which a value is named after its op and its line, as in `mul_7`. Unlike the
/// numbers in Graph::to_text, such a name stays the same when a pass changes another part of the
/// graph.
std::string text_with_names_by_line(const GraphData& graph);

bool starts_name(char c);
bool continues_name(char c);
bool is_reserved_word(std::string_view name);
/// A name as written in graph text, with backquotes if needed. Exported only for `kbay`.
KBAY_API std::string spelling_of(std::string_view name);

}  // namespace kbay::detail
