// Loop nests over strided operands, and their form as a kernel's arguments.
#pragma once

#include <kbay/plugin.h>

#include <ops/loops.hpp>

#include "program.hpp"

namespace kbay::codegen {

using sdk::iterations;
using sdk::Loop;
using Loops = std::vector<Loop>;

/// The same iterations in as few loops as possible, and at least one. The innermost comes first,
/// and is the one along which the operand `leader` has its shortest stride.
Loops simplified(Loops loops, std::size_t operands, std::size_t leader);
/// Whether 32 bits could not hold every position and offset.
bool needs_wide_index(const Loops& loops);

/// Fills a kernel's struct: first its u64 fields, and then those of type Index.
class Arguments {
 public:
  explicit Arguments(bool wide) : wide_(wide) {}

  void put_bits(std::uint64_t bits);
  void put(Index value);
  void put(const std::vector<Index>& values);
  /// An Axes, of kernels/axes.inc.
  void put_axes(Loops loops, std::size_t operands);

  /// Index and the Axes for so many operands, as kernel text.
  [[nodiscard]] std::string definitions(std::size_t operands) const;
  [[nodiscard]] std::vector<std::byte> bytes() const;

 private:
  template <class T>
  void append(T value);

  bool wide_;
  std::vector<std::byte> bytes_;
};

}  // namespace kbay::codegen
