// The statistics that the decompositions of the norms and of their gradients share.
#pragma once

#include "graph/op.hpp"

namespace kbay::detail {

struct Standardized {
  Value rows;               ///< (x - mean) / sqrt(variance + eps), along the last axis
  Value inverse_deviation;  ///< 1 / sqrt(variance + eps), for each row
};

/// In the type in which `x` is computed. Unless it is `centred`, the mean counts as 0.
Standardized standardize(const Value& x, bool centred, double eps);

}  // namespace kbay::detail
