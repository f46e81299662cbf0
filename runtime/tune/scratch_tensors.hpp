#pragma once

#include "check/guarded_tensor.hpp"
#include "check/step_checker.hpp"
#include "plan/plan_data.hpp"
#include "plan/standalone.hpp"

namespace kbay::detail {

enum class RandomInputs {
  normal,
  positive,  ///< of varied magnitudes, and inside the domain of log and sqrt
  special,   ///< with scattered NaNs and infinities
};

/// The inputs and outputs that all autotuning candidates for one subgraph run on.
class ScratchTensors {
 public:
  /// `plan` is the plan of any one candidate.
  ScratchTensors(const Region& raced, const Standalone& alone, const PlanData& plan);

  void fill(RandomInputs kind);

  /// Runs a plan once and returns its outputs. Throws if it fails, or writes out of bounds or to an
  /// input.
  HostTensors run_guarded(const PlanData& plan) const;

  const Region& region;
  HostTensors host_inputs;  ///< host copies, with the shapes and indices of the region's tensors
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;

 private:
  void run_with_guarded_workspace(const PlanData& plan) const;

  const Standalone& alone_;
  std::vector<GuardedTensor> inputs_;
  std::vector<GuardedTensor> outputs_;
};

}  // namespace kbay::detail
