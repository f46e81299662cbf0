#pragma once

#include "plan/pending_step.hpp"
#include "plan/plan_data.hpp"

namespace kbay::detail {

/// Appends a built candidate, whose tensors are at `places`.
void add_step(PlanData& plan, WorkGraph& graph, PendingStep pending,
              const std::vector<Placement>& places, std::shared_ptr<const Kernel> kernel);
/// Takes over the graph's ports, storages and literals, once every step is there.
void finish_plan(PlanData& plan, WorkGraph& graph);

}  // namespace kbay::detail
