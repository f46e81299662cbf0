#pragma once

#include "graph/op.hpp"

namespace kbay::detail {

/// Constant-folds arithmetic and elementary functions of scalar numbers, as Python would: the
/// result is an integer if that is exact, and else a double. Returns nullopt for any other op or
/// operand.
std::optional<Value> fold(std::string_view op, const std::vector<Value>& operands);

}  // namespace kbay::detail
