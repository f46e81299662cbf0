// The ops that combine a row's elements, as parts of a RowProgram. Each takes and returns values.
#pragma once

#include <optional>

#include "row_program.hpp"

namespace kbay::codegen {

/// sum, mean, max, min, all or any.
int add_reduction(RowProgram& program, std::string_view op, kbay_dtype dtype, int x);
int add_softmax(RowProgram& program, int x, bool is_log);
int add_cross_entropy(RowProgram& program, int x, int id, std::int64_t ignore_index);
int add_cross_entropy_grad(RowProgram& program, int dy, int x, int id, std::int64_t ignore_index);

struct Norm {
  bool centres;  ///< layer norm, and not RMS norm
  double eps;
  int x;
  int scale;
};
int add_norm(RowProgram& program, const Norm& norm, std::optional<int> bias);
/// Returns dx, and the terms of the scale's gradient.
std::pair<int, int> add_norm_grad(RowProgram& program, const Norm& norm, int dy);

}  // namespace kbay::codegen
