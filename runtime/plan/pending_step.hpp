#pragma once

#include "plan/engines.hpp"

namespace kbay::detail {

/// An offer fitted to the graph, before anything is changed.
class PendingStep {
 public:
  PendingStep(const WorkGraph& graph, const Offer& accepted, const Region& neighbourhood,
              const std::vector<NodeId>& members);

  /// False where writing an output straight over the state that it replaces would spoil a reader.
  [[nodiscard]] bool may_write_home(const WorkGraph& graph, std::size_t output) const;

  /// For a step of one op that changes a few elements of its first operand: that operand's memory,
  /// if the result may take it over.
  [[nodiscard]] Placement spent_operand(const WorkGraph& graph) const;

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
