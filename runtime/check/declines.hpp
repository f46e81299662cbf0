// Exported for the `kbay` command alone.
#pragma once

#include <kbay/plan.hpp>

namespace kbay::detail {

/// Tests forward compatibility: proposes each step to its engine again, with an op, attribute or
/// dtype that this release does not have. Returns a line for each case that an engine failed to
/// decline.
KBAY_API std::vector<std::string> check_declines(const Plan& plan);

}  // namespace kbay::detail
