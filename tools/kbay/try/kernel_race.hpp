#pragma once

#include "commands.hpp"
#include "explore/roofs.hpp"
#include "try/kernel_check.hpp"

namespace kbay::cli {

/// Times a kernel that has passed, interleaved with a plan for each engine that offers to run a
/// part of the graph. Returns the keys that docs/try.md lists for a run. `samples` receives the
/// kernel's profile.
Json race_kernel(const LoadedKernel& kernel, const TestData& data, const Options& options,
                 Roofs& roofs, Samples& samples);

}  // namespace kbay::cli
