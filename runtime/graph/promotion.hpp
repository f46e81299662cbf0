// Broadcasting and type promotion, by PyTorch's rules.
#pragma once

#include "graph/op.hpp"

namespace kbay::detail {

/// The narrowest type that holds both.
DType promote(DType a, DType b);
/// The type of an operation on `operands`. A tensor with axes outranks one of rank 0, which
/// outranks a plain number; a lower rank counts only if it is a higher kind (bool, integer, float).
DType common_type(std::span<const Value> operands);

/// Empty if the shapes do not broadcast together.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace kbay::detail
