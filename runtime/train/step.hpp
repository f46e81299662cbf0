// The graph of a training step.
#pragma once

#include "train/recipe.hpp"

namespace kbay::detail {

/// Indices into the f32 metrics vector that a step returns.
enum class Metric { loss, scale, finite, norm, overflows_at_floor };

/// Overwrites the state and returns the metrics. Without `updates`, it only accumulates gradients.
Value write_step(const TrainerConfig& recipe, const NamedValues& state,
                 const std::vector<Value>& batch, bool updates);
Value write_prediction(const TrainerConfig& recipe, const NamedValues& state,
                       const std::vector<Value>& inputs);

}  // namespace kbay::detail
