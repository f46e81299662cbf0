// The loss scale update rule, shared by LossScaler and the trainer.
#pragma once

#include <atomic>
#include <kbay/loss_scaler.hpp>

#include "host/host.hpp"

namespace kbay::detail {

LossScalerOptions validated(const LossScalerOptions& options);

/// The members of LossScalerState, as inputs of a graph.
struct ScaleState {
  Value scale;
  Value clean_steps;
  Value overflows_at_floor;
};

/// Overwrites the state with its values after one step, and returns them.
ScaleState advance(const ScaleState& state, const Value& finite, const LossScalerOptions& options);

/// Warns once per streak of steps that overflow at the minimum scale.
class MinScaleWarning {
 public:
  void notice(bool collapsed, float floor, const Host& host);

 private:
  std::atomic<bool> warned_ = false;
};

}  // namespace kbay::detail
