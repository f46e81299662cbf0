#pragma once

#include "plan/pending_step.hpp"
#include "plan/plan_data.hpp"

namespace kbay::detail {

/// Appends a built candidate, whose tensors are at `places`.
void add_step(PlanData& plan, WorkGraph& graph, PendingStep pending,
              const std::vector<Placement>& places, std::shared_ptr<const Kernel> kernel);
/// Moves the graph's ports, storages and literals into the plan. Call it after the last add_step.
void finish_plan(PlanData& plan, WorkGraph& graph);

}  // namespace kbay::detail
