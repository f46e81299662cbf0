#pragma once

#include "plan/execution.hpp"

namespace kbay::detail {

/// Runs a plan step by step, with no replay and no overlap, and times each by the device's timer.
class StepTimer {
 public:
  /// Also does a warm-up run. The inputs have to outlive the timer.
  StepTimer(const Plan& plan, std::span<const Tensor> inputs);

  /// The seconds of each step in one run.
  std::vector<double> run();

 private:
  std::vector<Tensor> outputs_;
  Context context_;
  std::vector<Device::Handle> events_;
};

}  // namespace kbay::detail
