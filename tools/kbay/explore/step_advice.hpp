#pragma once

#include "print.hpp"

namespace kbay::cli {

/// From the result of profile_steps: the few kinds of step that take the most time, each with
/// `steps`, `what`, `share` and `advice`. Equal steps, as in repeated layers, count together.
Json advice_for_slowest(const Json& steps, bool names_lines);

}  // namespace kbay::cli
