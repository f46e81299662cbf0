// In which order the planner meets nodes, and what it shows to plugins with each.
#pragma once

#include "plan/work_graph.hpp"

namespace kbay::detail {

/// The graph's own order, but that a node which overwrites state waits for the state's other
/// readers, where they do not depend on it.
std::vector<NodeId> planning_order(const WorkGraph& graph);

/// A node that can run now and that a broadcast operand of `anchor`'s consumers waits for, such as
/// the cast of a bias; or kNone. Planning it first lets those consumers fuse with the anchor.
NodeId blocking_side_node(const WorkGraph& graph, NodeId anchor);

/// `anchor`, then nearby nodes that could run if those before them did. So any subset that holds
/// its own producers can run now, as one step.
std::vector<NodeId> neighbourhood_of(const WorkGraph& graph, NodeId anchor);

}  // namespace kbay::detail
