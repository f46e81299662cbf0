#pragma once

#include "graph/abi_graph.hpp"
#include "plan/work_graph.hpp"

namespace kbay::detail {

struct RegionTensor {
  ValueId value = kNone;
  TensorSpec spec{};
  int producer = kNone;
  bool escapes = false;
  bool packed = false;
  std::optional<std::uint64_t> literal{};

  [[nodiscard]] bool is_input() const { return producer == kNone; }
  [[nodiscard]] bool has_memory() const { return is_input() || escapes; }
  /// Without the repeats of a broadcast.
  [[nodiscard]] double distinct_bytes() const;
};

/// A few nodes cut out of a WorkGraph and renumbered: a neighbourhood, or a step.
struct Region {
  std::vector<Node> nodes;
  std::vector<RegionTensor> tensors;

  Region() = default;
  Region(const WorkGraph& graph, std::span<const NodeId> members);

  /// Whether `members` is ascending, and includes node 0 and the producers of all members' inputs.
  [[nodiscard]] bool is_closed(const std::vector<int>& members) const;
  /// The subregion of `members`, which must be ascending. Tensors produced by other nodes become
  /// inputs.
  [[nodiscard]] Region subset(const std::vector<int>& members) const;

  /// A cache key that is equal for two regions if they look the same to a plugin.
  [[nodiscard]] std::string key() const;
  /// The results point into this region, and must not outlive it.
  [[nodiscard]] std::vector<kbay_tensor> abi_tensors() const;
  [[nodiscard]] Shapes input_shapes(const Node& node) const;
  [[nodiscard]] double flops(std::size_t node) const;
  /// The memory traffic if each input is read once and each output written once.
  [[nodiscard]] double moved_bytes() const;
  /// The roofline time of running one node alone.
  [[nodiscard]] double ideal_seconds(std::size_t node, const kbay_device_info& device) const;
  /// "matmul(f32[2,3], f32[3,4]) at line 7"
  [[nodiscard]] std::string describe(std::size_t node) const;
};

}  // namespace kbay::detail
