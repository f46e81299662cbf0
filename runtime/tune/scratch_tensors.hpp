#pragma once

#include "check/guarded_tensor.hpp"
#include "check/step_checker.hpp"
#include "plan/plan_data.hpp"
#include "plan/standalone.hpp"

namespace kbay::detail {

enum class RandomInputs {
  normal,
  positive,  ///< of many magnitudes, and inside the domain of log and sqrt
  special,   ///< with NaN and the infinities here and there
};

/// The inputs and outputs on which all candidates of one race run.
class ScratchTensors {
 public:
  /// `plan` is any of theirs.
  ScratchTensors(const Region& raced, const Standalone& alone, const PlanData& plan);

  void fill(RandomInputs kind);

  /// Runs a plan once, and gives its outputs. Fails if it does, or if it writes where it may not.
  HostTensors run_guarded(const PlanData& plan) const;

  const Region& region;
  HostTensors host_inputs;  ///< as the region sees them
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;

 private:
  void run_with_guarded_workspace(const PlanData& plan) const;

  const Standalone& alone_;
  std::vector<GuardedTensor> inputs_;
  std::vector<GuardedTensor> outputs_;
};

}  // namespace kbay::detail
