// Handling of engines that PlanOptions requests or excludes by name.
#pragma once

#include "plan/choice.hpp"

namespace kbay::detail {

/// The neighbourhood without the nodes that an explicitly named engine can run, so that another
/// engine cannot fuse them into node 0. Empty if no node has to be removed.
std::vector<int> without_named(Planner& planner, const Region& neighbourhood);

/// Throws if an engine named in the options runs no step of the plan.
void require_named_engines(const PlanData& plan, const Planner& planner);
void warn_of_idle_exclusions(const Planner& planner);

}  // namespace kbay::detail
