// The values of a plan's derived inputs, which come from constant folding. Each is computed once
// per set of constant inputs, shared by all plans, and freed with those inputs.
#pragma once

#include "plan/plan_data.hpp"
#include "tensor/tensor_data.hpp"

namespace kbay::detail {

struct DerivedConstant {
  Mutex mutex;  ///< guards `value` and `keeps_value`
  /// Empty until computed, and released again once all its readers have prepacked copies.
  Tensor value;
  bool keeps_value = false;
  std::shared_ptr<PackedForms> packed = std::make_shared<PackedForms>();

  // Guarded by the mutex of the first source.
  std::vector<std::weak_ptr<PackedForms>> sources;
  std::vector<std::weak_ptr<const Recipe>> users;  ///< each is held by a plan
};

/// Finds or creates the shared entry for `derived`. `inputs` are the plan's inputs.
std::shared_ptr<DerivedConstant> find_derived(const DerivedInput& derived,
                                              std::span<const Tensor> inputs);
/// Runs the recipe, and waits for the result.
Tensor compute_derived(const PlanData& plan, const DerivedInput& derived,
                       std::span<const Tensor> inputs);

}  // namespace kbay::detail
