// Checkpoints of the trainer's state. They hold unsharded tensors, whatever the number of ranks.
// docs/training.md describes the format.
#pragma once

#include "train/state.hpp"

namespace kbay::detail {

void write_checkpoint(const std::string& path, const TrainerState& state,
                      const NamedTensors& extras);
/// Returns the extras. If any rank cannot read the file, no rank changes its state.
NamedTensors read_checkpoint(const std::string& path, const TrainerOptions& options,
                             TrainerState& state);

}  // namespace kbay::detail
