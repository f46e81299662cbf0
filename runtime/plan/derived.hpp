// The values of a plan's derived inputs. Each is computed once for a set of constant inputs, is
// shared by all plans, and is freed with those inputs.
#pragma once

#include "plan/plan_data.hpp"
#include "tensor/tensor_data.hpp"

namespace kbay::detail {

struct DerivedConstant {
  Mutex mutex;  ///< guards `value` and `keeps_value`
  /// Empty until it is computed, and again once all its readers have packed forms of it.
  Tensor value;
  bool keeps_value = false;
  std::shared_ptr<PackedForms> packed = std::make_shared<PackedForms>();

  // Guarded by the mutex of the first source.
  std::vector<std::weak_ptr<PackedForms>> sources;
  std::vector<std::weak_ptr<const Recipe>> users;  ///< each is held by a plan
};

/// `inputs` are the plan's.
std::shared_ptr<DerivedConstant> find_derived(const DerivedInput& derived,
                                              std::span<const Tensor> inputs);
/// Runs the recipe. The result is complete on return.
Tensor compute_derived(const PlanData& plan, const DerivedInput& derived,
                       std::span<const Tensor> inputs);

}  // namespace kbay::detail
