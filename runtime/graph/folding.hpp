#pragma once

#include "graph/op.hpp"

namespace kbay::detail {

/// Arithmetic and elementary functions of plain numbers give a plain number, as they would in
/// Python: an integer while that is exact, and else a double. Empty for any other op or operand.
std::optional<Value> fold(std::string_view op, const std::vector<Value>& operands);

}  // namespace kbay::detail
