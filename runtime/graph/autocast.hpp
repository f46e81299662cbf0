#pragma once

#include <functional>

#include "graph/graph_data.hpp"

namespace kbay::detail {

/// Returns an f32 graph input converted to a low-precision dtype.
using LowCopy = std::function<Value(const Value&, DType)>;

/// Implements the public autocast. If `low` is f32, only nodes with Marks::precision change.
std::vector<Value> autocast(const std::vector<Value>& results, DType low, const LowCopy& low_copy);

}  // namespace kbay::detail
