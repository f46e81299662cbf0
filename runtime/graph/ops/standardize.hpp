// The statistics that the decompositions of the norms and of their gradients share.
#pragma once

#include "graph/op.hpp"

namespace kbay::detail {

struct Standardized {
  Value rows;               ///< (x - mean) / sqrt(variance + eps), along the last axis
  Value inverse_deviation;  ///< 1 / sqrt(variance + eps), for each row
};

/// The results are in the compute dtype of `x`. Unless `centred`, the mean is taken as 0 (RMS
/// norm).
Standardized standardize(const Value& x, bool centred, double eps);

}  // namespace kbay::detail
