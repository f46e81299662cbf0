// What an error says about an index that was out of range.
#pragma once

#include "plan/plan_data.hpp"

namespace kbay::detail {

/// A line with the step's op and the range of its indices; or "" if it takes none from the user.
std::string describe_index_range(const PlanData& plan, const Step& step);
/// Those lines for the plan's first few such steps. A device's fault does not say which step set
/// it.
std::string describe_index_ranges(const PlanData& plan);

}  // namespace kbay::detail
