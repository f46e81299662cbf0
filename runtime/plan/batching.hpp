#pragma once

#include "plan/plan_data.hpp"

namespace kbay::detail {

/// Merges independent steps of the same ops, such as an optimizer's updates of many tensors, so
/// that their engine can launch them together. `offers` has the offer of each step.
void batch_steps(PlanData& plan, WorkGraph& graph, Engines& engines,
                 const std::vector<const Offer*>& offers, const PlanOptions& options);

}  // namespace kbay::detail
