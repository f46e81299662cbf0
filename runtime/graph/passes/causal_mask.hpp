#pragma once

#include "graph/passes/rewriter.hpp"

namespace kbay::detail {

/// Whether `flags` depends only on positions, and equals `visible` exactly where causal attention
/// lets a query see a key. `scores` is the shape that it is broadcast to.
bool is_causal_mask(Expr flags, bool visible, const Shape& scores);

}  // namespace kbay::detail
