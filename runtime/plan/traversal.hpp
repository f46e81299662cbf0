// The order in which the planner visits nodes, and the neighbourhood that plugins see for each.
#pragma once

#include "plan/work_graph.hpp"

namespace kbay::detail {

/// The graph's own order, except that a node that overwrites state comes after the state's other
/// readers, unless they depend on it.
std::vector<NodeId> planning_order(const WorkGraph& graph);

/// Finds a ready node that a broadcast operand of `anchor`'s consumers depends on, such as the cast
/// of a bias; or kNone. Planning it first lets those consumers fuse with the anchor.
NodeId blocking_side_node(const WorkGraph& graph, NodeId anchor);

/// The fusion candidates: `anchor`, then nearby nodes whose inputs are available or produced
/// earlier in the list. Any subset that includes its own producers can therefore run next as one
/// step.
/// With `spans_rows` it also crosses the broadcast of a reduction's result, as in x - mean(x).
std::vector<NodeId> neighbourhood_of(const WorkGraph& graph, NodeId anchor, bool spans_rows);

}  // namespace kbay::detail
