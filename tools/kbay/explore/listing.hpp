// Assembly listings, made with GNU objdump, which also knows AMX and AVX512-BF16.
#pragma once

#include <string>
#include <vector>

#include "explore/sampler.hpp"

namespace kbay::cli {

struct Instruction {
  Address offset = 0;  ///< from the start of its function
  std::string text{};
  int line = 0;  ///< in the source file, or 0
};

struct Routine {
  std::string name{};
  Address start = 0;  ///< in its library
  std::vector<Instruction> instructions{};
};

/// Disassembles with these further arguments. Lines are recorded for the file named `source`.
/// Throws if objdump is missing or fails.
std::vector<Routine> disassemble(std::vector<std::string> arguments,
                                 const std::string& source = {});

/// A heading and the instructions, each with its share of `total`. `samples` are by offset. With
/// `abridges`, a long function is cut down to the parts that have samples.
std::string listing_of(const Routine& routine, const Samples& samples, int total, bool abridges);

}  // namespace kbay::cli
