#pragma once

#include <functional>

#include "shim.hpp"

namespace simulator {

struct Grid {
  const SimulatedKernel* kernel;
  unsigned blocks;
  unsigned threads;
  bool backwards;     ///< run blocks, warps and threads in reverse order
  bool synchronizes;  ///< the kernel has barriers or shuffles
};

/// Runs `thread` once for each thread of the grid. One grid at a time.
void run_grid(const Grid& grid, const std::function<void()>& thread);

}  // namespace simulator
