#pragma once

#include "plan/engines.hpp"

namespace kbay::detail {

/// An offer mapped onto the graph but not yet committed, so it can still be discarded.
class PendingStep {
 public:
  PendingStep(const WorkGraph& graph, const Offer& accepted, const Region& neighbourhood,
              const std::vector<NodeId>& members);

  /// Whether an output can be written in place over the state that it replaces, without corrupting
  /// a read of the old state.
  [[nodiscard]] bool may_write_destination(const WorkGraph& graph, std::size_t output) const;

  /// For a one-op step that updates a few elements of its first operand, such as index_copy: that
  /// operand's memory if the result can reuse it, or else an empty placement.
  [[nodiscard]] Placement reusable_operand(const WorkGraph& graph) const;

  const Offer& offer;
  StepInfo info;
  std::vector<NodeId> nodes;
  Region region;            ///< with the layouts that the offer asks for
  std::vector<bool> moved;  ///< for each tensor: it needs a temporary in another layout
  std::vector<const LayoutRequest*> requests;

 private:
  /// One operand of one node.
  struct Read {
    int node;
    std::size_t position;
  };

  void apply(const LayoutRequest& request, std::size_t index);

  std::unordered_multimap<StorageId, Read> reads_;
};

}  // namespace kbay::detail
