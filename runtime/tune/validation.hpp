#pragma once

#include "tune/candidate.hpp"

namespace kbay::detail {

/// Runs each entrant once, and rejects those that fail, stray, or differ from the oracle.
/// `sample` is of the track's region.
void validate(const Candidates& candidates, const ScratchTensors& scratch, const Sample& sample,
              const Backend& reference);

}  // namespace kbay::detail
