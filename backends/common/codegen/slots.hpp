#pragma once

#include "chain.hpp"

namespace kbay::codegen {

/// Splits the innermost loop into slots, the per-thread vectors of kernels/row.inc.
class Slots {
 public:
  /// `loops` must come from simplified(). They may have more strides than the chain has operands.
  Slots(const Chain& chain, const Loops& loops);

  /// The loops, with the innermost one counting slots instead of elements.
  [[nodiscard]] const Loops& loops() const { return loops_; }
  void put_row(Arguments& arguments) const;
  /// The definitions that `visit` and its calling kernel need, as kernel source.
  [[nodiscard]] std::string definitions(const Arguments& arguments, const std::string& name) const;

 private:
  Loops loops_;
  Index width_;
  std::size_t literals_;
  std::vector<Index> counts_;
  std::vector<Index> steps_;
  std::vector<Index> aligned_;
};

}  // namespace kbay::codegen
