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

  Marks marks;  ///< given to new nodes
  std::vector<std::pair<ValueId, ValueId>>
      gradients;                        ///< the sources of `grad`, each with its result
  std::optional<DType> loss_precision;  ///< `grad` first applies autocast to its loss
  std::unordered_map<ValueId, ValueId> mixed_losses;  ///< what those losses have become

  const Node& add(Node node, std::vector<Type> output_types);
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

/// The node that gives `value` if it is this op, until the graph next grows; or null.
const Node* producer_of(const Value& value, std::string_view op);
/// The number, if `value` is a literal.
std::optional<double> number_in(const Value& value);

/// Gives the tensor of a name that graph text takes as an input, if there is one. It is also told
/// the dtype that the text declares.
using FindInput = std::function<std::optional<TensorSpec>(const std::string& name,
                                                          std::optional<DType> declared)>;
/// Graph::parse, for inputs that are read only if they are used. Exported for `kbay` alone.
KBAY_API Graph parse_lazily(std::string_view text, const FindInput& find, std::string_view source);
/// Graph::parse, with GraphData::loss_precision set.
Graph parse_with_mixed_losses(std::string_view text, const std::map<std::string, TensorSpec>& known,
                              DType low);

bool starts_name(char c);
bool continues_name(char c);
bool is_reserved_word(std::string_view name);
/// A name as graph text writes it: in backquotes, if it needs them. Exported for `kbay` alone.
KBAY_API std::string spelling_of(std::string_view name);

}  // namespace kbay::detail
