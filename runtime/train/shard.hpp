// Sharding as a graph transform. The forward and backward passes are traced on unsharded weights
// into a draft graph, and then copied into the step's graph with an all-gather before the weights
// are used.
#pragma once

#include "train/passes.hpp"

namespace kbay::detail {

struct ShardedPasses {
  Value result;
  Values updated_buffers;
};

/// Called as soon as all gradients of a flat are ready, with an entry for each weight of the model.
using GradientSink = std::function<void(const FlatParameter&, const Values& gradients)>;

/// Without a sink, only the forward pass is built, for prediction.
ShardedPasses write_sharded(const TrainerConfig& recipe, const NamedValues& state,
                            const Values& batch, const GradientSink& sink);

}  // namespace kbay::detail
