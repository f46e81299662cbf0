#pragma once

#include "graph/graph_data.hpp"

namespace kbay::detail {

using StorageId = std::int32_t;

/// A block of memory that values live in.
struct Storage {
  enum class Kind { input, output, literal, temporary };
  Kind kind = Kind::temporary;
  int index = 0;  ///< among the inputs, the outputs or the literals
  std::int64_t alignment = 1;
  bool constant = false;
  std::int64_t bytes = 0;  ///< the size of a temporary or of a table of literals
};

struct Placement {
  StorageId storage = kNone;
  std::int64_t offset = 0;  ///< bytes, to the first element
  Strides strides{};

  explicit operator bool() const { return storage != kNone; }
};

struct WorkValue {
  Type type;
  NodeId producer = kNone;
  std::vector<NodeId> consumers{};
  Placement place{};        ///< where the value is stored; set once its producer is planned
  Placement destination{};  ///< the output or state buffer that it must end up in
};

struct WorkNode : Node {
  bool done = false;
};

/// The lowered graph that the planner works on. Dead nodes are removed and broadcasts are explicit.
/// Views, literals and overwrites have become memory placements, so engines see none of them.
class WorkGraph {
 public:
  WorkGraph(GraphData graph, std::int64_t preferred_alignment);

  std::vector<WorkValue> values;
  std::vector<WorkNode> nodes;
  std::vector<Storage> storages;
  std::vector<std::uint64_t> literals;  ///< one element per 64-bit slot
  std::vector<Port> inputs;
  std::vector<Port> outputs;

  /// Assigns `place` to a value, and resolves every view of it that strides can express.
  void assign_placement(ValueId value, Placement place);
  Placement new_temporary(const Type& type, const Strides& strides);
  /// Adds a node that copies `source`, and returns its output.
  ValueId add_copy(ValueId source, int line = 0);
  /// Replaces a composite by its decomposition. Returns the new nodes, producers first.
  std::vector<NodeId> decompose(NodeId node);

  /// The state input that `value` will overwrite, or kNone.
  [[nodiscard]] ValueId state_of(ValueId value) const;
  /// The nodes, not yet done, that read `value` or a view of it.
  [[nodiscard]] std::vector<NodeId> pending_readers(ValueId value) const;
  [[nodiscard]] std::int64_t alignment_at(const Placement& place) const;
  [[nodiscard]] bool has_no_elements(NodeId node) const;
  /// Whether the node is a concat whose parts have been written into its result.
  [[nodiscard]] bool is_assembled_in_place(NodeId id) const;

 private:
  ValueId add_value(Type type);
  NodeId add_node(Node node);
  ValueId add_node(std::string_view op, ValueId input, Type type, Attributes attributes, int line);
  /// `ids` maps the values of `graph` to ours. On entry, at least the inputs must be mapped.
  /// The nodes and the types are moved out of `graph`.
  void append(GraphData& graph, std::vector<ValueId>& ids, int line);
  void place_iota(ValueId value);
  void place_literal(ValueId value, const Node& node);
  /// The value that `value` is a reshape or a permutation of, with the strides that it needs for
  /// `value` to have `strides`.
  [[nodiscard]] std::pair<ValueId, Strides> behind_reordering(ValueId value, Strides strides) const;
  void assemble_in_place(NodeId concat);
  ValueId route_to_destination(ValueId value, Placement destination, int line);
  void resolve_view(NodeId node, std::vector<ValueId>& placed);

  std::unordered_map<std::uint64_t, StorageId> literal_storages_;
  StorageId iota_storage_ = kNone;
};

/// The decomposition of a composite node, as a graph whose inputs have the given specs.
Graph decomposition_of(const Node& node, const std::vector<TensorSpec>& inputs);
/// One element of the value of a literal node.
std::uint64_t literal_bits(const Node& node);

}  // namespace kbay::detail
