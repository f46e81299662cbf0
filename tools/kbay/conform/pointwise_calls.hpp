// The calls and dtypes with which each row of the pointwise table is tested.
#pragma once

#include <string>
#include <vector>

#include "graph/ops/pointwise_table.hpp"

namespace kbay::conform {

/// Graph text that applies the op to as many of a, b and c as it takes.
inline std::string call_of(const detail::PointwiseRow& row) {
  if (row.rule == detail::DTypeRule::select) return std::string(row.name) + "(a > c, a, b)";
  constexpr const char* kOperands[] = {"(a)", "(a, b)", "(a, b, c)"};
  return std::string(row.name) + kOperands[row.operands - 1];
}

/// The dtypes in which engines compute the op.
inline std::vector<std::string> dtypes_of(detail::DTypeRule rule) {
  using enum detail::DTypeRule;
  const bool only_integers = rule == bits || rule == integers || rule == indices;
  std::vector<std::string> dtypes;
  if (!only_integers) dtypes = {"f32", "bf16", "f16", "f64"};
  if (rule == real || rule == wide_real || rule == floats) return dtypes;
  if (rule == indices) return {"i64"};
  dtypes.insert(dtypes.end(), {"i32", "i64", "u8", "i8"});
  if (rule != numbers && rule != power && rule != integers) dtypes.emplace_back("bool");
  return dtypes;
}

}  // namespace kbay::conform
