// Broadcasting and type promotion, by PyTorch's rules.
#pragma once

#include "graph/op.hpp"

namespace kbay::detail {

/// The dtype that `a` and `b` promote to.
DType promote(DType a, DType b);
/// The result dtype of an op on `operands`, as in torch.result_type. Tensors with axes take
/// priority over rank-0 tensors, and those over scalar numbers. A lower-priority operand matters
/// only if it is of a higher category (bool < integer < float).
DType common_type(std::span<const Value> operands);

/// Empty if the shapes do not broadcast together.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace kbay::detail
