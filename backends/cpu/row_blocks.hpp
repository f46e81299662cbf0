#pragma once

#include <kbay/sdk/graph.hpp>
#include <vector>

#include "kernels.hpp"

namespace kbay::cpu {

/// Cuts the input of a reduction into blocks of whole rows that stay in L2. A row is all the
/// elements that one result is reduced from.
struct RowBlocks {
  /// `tensors` is the number of tensors of the input's size that a block has to hold.
  RowBlocks(const sdk::Graph& graph, int reduction, Index tensors);

  /// The first element of a block, along each axis.
  void locate(Index index, Index* corner) const;
  /// The extents of a block that is whole, or else of one at the end of the axis that is cut.
  [[nodiscard]] std::vector<Index> extents(bool is_whole) const;

  std::vector<Index> shape;
  std::vector<bool> is_reduced;
  std::vector<int> order;  ///< the axes, from the innermost in memory
  std::vector<Index> block;
  int cut = -1;  ///< the axis whose last block is short, if there is one
  Index count = 1;
};

}  // namespace kbay::cpu
