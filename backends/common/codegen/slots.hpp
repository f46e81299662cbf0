#pragma once

#include "chain.hpp"

namespace kbay::codegen {

/// The innermost loop cut into the slots of kernels/row.inc.
class Slots {
 public:
  /// `loops` are simplified, and may have strides beyond the chain's operands.
  Slots(const Chain& chain, const Loops& loops);

  /// With the innermost counting slots.
  [[nodiscard]] const Loops& loops() const { return loops_; }
  void put_row(Arguments& arguments) const;
  /// All that `visit` and a kernel around it need.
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
