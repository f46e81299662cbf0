// Loop nests over strided operands, and their encoding as kernel arguments.
#pragma once

#include <kbay/plugin.h>

#include <ops/loops.hpp>

#include "program.hpp"

namespace kbay::codegen {

using sdk::iterations;
using sdk::Loop;
using Loops = std::vector<Loop>;

/// Merges the loops into as few as possible, but at least one. The result has the innermost loop
/// first, which is the one along which the operand `leader` has its smallest stride.
Loops simplified(Loops loops, std::size_t operands, std::size_t leader);
/// Whether the kernel needs 64-bit indexing.
bool needs_wide_index(const Loops& loops);

/// Serializes a kernel's argument struct. Put its u64 fields first, then those of type Index.
class Arguments {
 public:
  explicit Arguments(bool wide) : wide_(wide) {}

  void put_bits(std::uint64_t bits);
  void put(Index value);
  void put(const std::vector<Index>& values);
  /// Appends a struct Axes (see kernels/axes.inc).
  void put_axes(Loops loops, std::size_t operands);

  /// Kernel source that defines Index, kOperands and Axes.
  [[nodiscard]] std::string definitions(std::size_t operands) const;
  [[nodiscard]] std::vector<std::byte> bytes() const;

 private:
  template <class T>
  void append(T value);

  bool wide_;
  std::vector<std::byte> bytes_;
};

}  // namespace kbay::codegen
