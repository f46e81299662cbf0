#pragma once

#include <kbay/check.hpp>

#include "check/oracle.hpp"

namespace kbay::detail {

/// Maps an index in the compared tensor, which may be a sample, to the index to report.
using Placing = std::function<Shape(Shape)>;

/// The comparison that all checks use. Every element must be within its error bound, with NaNs and
/// infinities in the same positions. If the step is `one_op` and the data is well-conditioned, the
/// result must also meet the relative L2 limit of its dtype.
Comparison compare(const Tensor& actual, const Expected& expected, bool one_op,
                   const Placing& place = std::identity());

}  // namespace kbay::detail
