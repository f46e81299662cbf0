// Error messages for out-of-range indices.
#pragma once

#include "plan/plan_data.hpp"

namespace kbay::detail {

/// One line with the step's op and its valid index range, or "" if it takes no user-supplied
/// indices.
std::string describe_index_range(const PlanData& plan, const Step& step);
/// Such lines for the plan's first few indexing steps, because the fault flag of a device does not
/// say which step set it.
std::string describe_index_ranges(const PlanData& plan);

}  // namespace kbay::detail
