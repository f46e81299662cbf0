// Loop nests over strided operands, and their encoding as kernel arguments.
#pragma once

#include <kbay/plugin.h>

#include <ops/loops.hpp>

#include "program.hpp"

namespace kbay::codegen {

using sdk::iterations;
using sdk::Loop;
using Loops = std::vector<Loop>;

/// From so many elements on, a step gets a kernel that is specialized for its kind of layout.
constexpr Index kElementsWorthSpecializing = 1 << 16;

/// Merges the loops into as few as possible, but at least one. The result has the innermost loop
/// first, which is the one along which the operand `leader` has its smallest stride.
Loops simplified(Loops loops, std::size_t operands, std::size_t leader);
/// Whether the kernel needs 64-bit indexing.
bool needs_wide_index(const Loops& loops);

/// Makes the innermost of the simplified `loops` count vectors of up to `width` elements, and
/// returns their width. That is 1 unless the first two operands are contiguous there, the third is
/// constant, and all their strides and `steps` keep the alignment.
Index vectorize(Loops& loops, Index width, Index steps);

/// Serializes a kernel's argument struct. Put its u64 fields first, then those of type Index.
class Arguments {
 public:
  explicit Arguments(bool wide) : wide_(wide) {}

  void put_bits(std::uint64_t bits);
  void put(Index value);
  void put(const std::vector<Index>& values);
  /// Appends a struct Axes (see kernels/axes.inc).
  void put_axes(Loops loops, std::size_t operands);

  /// Kernel source that defines Index, kOperands and Axes. With a `rank`, the kernel is faster, and
  /// serves only about so many loops.
  [[nodiscard]] std::string definitions(std::size_t operands, std::size_t rank = 0) const;
  [[nodiscard]] std::vector<std::byte> bytes() const;

 private:
  template <class T>
  void append(T value);

  bool wide_;
  std::vector<std::byte> bytes_;
};

}  // namespace kbay::codegen
