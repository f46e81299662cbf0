#pragma once

#include "check/step_checker.hpp"
#include "plan/execution.hpp"

namespace kbay::detail {

struct StepData {
  HostTensors inputs;
  HostTensors outputs;
};

/// Runs one step of a bound execution, and returns host copies of its inputs and outputs.
StepData run_step(Execution& execution, const Step& step);

}  // namespace kbay::detail
