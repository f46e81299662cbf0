#pragma once

#include <functional>

namespace simulator {

struct Grid {
  unsigned blocks;
  unsigned threads;
  bool backwards;  ///< run blocks, and threads between barriers, in reverse order
  bool has_barriers;
};

/// Runs `kernel` once for each thread of the grid. One grid at a time.
void run_grid(const Grid& grid, const std::function<void()>& kernel);

}  // namespace simulator
