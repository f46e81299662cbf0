#pragma once

#include "graph/passes/rewriter.hpp"

namespace kbay::detail {

/// Whether `flags` is made from positions alone, and has the value `visible` just where
/// attention's `causal` lets a query see a key. `scores` is the shape that it is broadcast to.
bool is_causal_mask(Expr flags, bool visible, const Shape& scores);

}  // namespace kbay::detail
