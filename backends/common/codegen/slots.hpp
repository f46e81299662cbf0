#pragma once

#include "chain.hpp"

namespace kbay::codegen {

/// Splits the innermost loop into slots, the per-thread vectors of kernels/slots.inc.
class Slots {
 public:
  /// `loops` must come from simplified(). They may have more strides than the chain has operands.
  /// `width` is the chain's, or 1.
  Slots(const Chain& chain, const Loops& loops, Index width);

  /// The loops, with the innermost one counting slots instead of elements.
  [[nodiscard]] const Loops& loops() const { return loops_; }
  void put_row(Arguments& arguments) const;
  /// The definitions that the chain's functions and their kernel need, as kernel source.
  /// `rank` is as for Arguments::definitions.
  [[nodiscard]] std::string definitions(const Arguments& arguments, std::size_t rank = 0) const;
  /// Whether the kernel is specialized for full slots (see kernels/slots.inc).
  [[nodiscard]] bool is_regular() const { return is_regular_; }

 private:
  Loops loops_;
  Index kernel_width_;
  bool is_regular_;
  std::uint32_t uniform_ = 0;
  std::size_t literals_;
  std::vector<Index> counts_;
  std::vector<Index> steps_;
  std::vector<Index> aligned_;
};

/// Whether the operand has so many distinct elements that its accesses will miss the cache.
bool is_large(const Loops& loops, std::size_t operand);
/// Whether vector accesses suit every large operand. If not, they would waste most of each sector.
bool suits_vectors(const Chain& chain, const Loops& loops);

}  // namespace kbay::codegen
