// The metadata columns of pointwise_table.inc. Header-only, since backends and tests read it too.
#pragma once

#include <string_view>

namespace kbay::detail {

/// The dtypes that a pointwise op takes, and how they are promoted.
enum class DTypeRule {
  any,
  numbers,    ///< all but bool
  power,      ///< like numbers, but no negative powers of integers
  real,       ///< integers become f32
  wide_real,  ///< like real, and autocast keeps it in f32
  floats,     ///< the result has the last operand's dtype
  choice,     ///< the result is one of the operands
  select,     ///< like choice, with a bool condition first
  predicate,  ///< the result is bool
  bits,       ///< integers and bool
  integers,
  indices,  ///< integers, which become i64
};

constexpr int kVectorCost = 16;

struct PointwiseRow {
  std::string_view name;
  int operands;
  DTypeRule rule;
  int cost;
  std::string_view test_domain;
  bool has_decomposition;
};

inline constexpr PointwiseRow kPointwiseRows[] = {
#define KBAY_POINTWISE(name, operands, rule, rounding, cost, domain, derivatives, parts, ...) \
  {#name, operands, DTypeRule::rule, cost, domain, sizeof #parts > sizeof "()"},
#include "graph/ops/pointwise_table.inc"
#undef KBAY_POINTWISE
};

/// Null if the table has no such op.
constexpr const PointwiseRow* find_pointwise_row(std::string_view name) {
  for (const PointwiseRow& row : kPointwiseRows) {
    if (row.name == name) return &row;
  }
  return nullptr;
}

}  // namespace kbay::detail
