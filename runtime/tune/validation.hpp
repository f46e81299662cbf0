#pragma once

#include "tune/candidate.hpp"

namespace kbay::detail {

/// Runs each candidate once, and rejects those that fail, write out of bounds, or differ from the
/// reference. `sample` must be a sample of `scratch.region`.
void validate(const Candidates& candidates, const ScratchTensors& scratch, const Sample& sample,
              const Backend& reference);

}  // namespace kbay::detail
