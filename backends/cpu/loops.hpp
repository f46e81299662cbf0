#pragma once

#include <vector>

#include "kernels.hpp"

namespace kbay::cpu {

/// One axis of an iteration over several tensors.
struct Loop {
  Index size = 1;
  std::vector<Index> strides{};  ///< for each tensor, in elements
  bool reduced = false;
};

/// Drops loops of size 1, and joins neighbours that every tensor walks as one.
std::vector<Loop> merged(const std::vector<Loop>& loops);

}  // namespace kbay::cpu
