// One round of `kbay try`: compile, check and time.
#pragma once

#include "commands.hpp"
#include "try/compiler.hpp"
#include "try/kernel_graph.hpp"

namespace kbay::cli {

/// Returns the report of docs/try.md, and calls `show` whenever it grows. The kernel runs in a
/// child process. `roofs` caches the measured peak rates, and is updated.
Json try_once(KernelSource source, const KernelGraph& graph, const Options& options, Json& roofs,
              const std::function<void(const Json&)>& show);

/// A report of a failure that came before any compiling.
Json failed_trial(const std::string& reason);

std::string trial_as_text(const Json& report, bool shows_code);
/// Speed against size, for a report with several runs.
std::string sweep_as_svg(const Json& report);

}  // namespace kbay::cli
