#include "row_blocks.hpp"

#include <numeric>

namespace kbay::cpu {

RowBlocks::RowBlocks(const sdk::Graph& graph, int reduction, Index tensors) {
  const kbay_tensor& x = graph.input(reduction);
  shape.assign(x.shape, x.shape + x.rank);
  is_reduced.resize(x.rank);
  Index elements = 1;
  for (const Index axis : sdk::attribute(graph.node(reduction), "axes")) {
    is_reduced[axis] = true;
    elements *= shape[axis];
  }
  // The layout that counts is that of an input of the step, since the rest is in scratch memory.
  const kbay_tensor& leader = sdk::same_shape(graph.input(0), x) ? graph.input(0) : x;
  order.resize(x.rank);
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, std::less(), [&](int axis) {
    const Index stride = std::abs(leader.strides[axis]);
    return stride == 0 || shape[axis] == 1 ? std::numeric_limits<Index>::max() : stride;
  });

  // Blocks are small enough for threads to share even a small tensor, but runs along the innermost
  // axis stay long enough for vectors and the prefetcher.
  constexpr Index kFewestBlocks = 8;
  constexpr Index kSmallestBlock = 8192;
  constexpr Index kShortestRun = 256;
  const Index fitting = l2_bytes() / 2 / (tensors * std::max<Index>(sdk::size_of(x.dtype), 4));
  const Index room =
      std::min(fitting, std::max(sdk::element_count(x) / kFewestBlocks, kSmallestBlock));
  block = shape;
  Index run = 1;
  for (const int axis : order) {
    if (!is_reduced[axis]) {
      const Index most = std::max(room / elements, ceil_div(kShortestRun, run));
      const Index blocks = count > 1 ? shape[axis] : ceil_div(shape[axis], most);
      block[axis] = ceil_div(shape[axis], blocks);
      if (shape[axis] % block[axis] != 0) cut = axis;
      count *= ceil_div(shape[axis], block[axis]);
      elements *= block[axis];
    }
    run *= block[axis];
  }
}

void RowBlocks::locate(Index index, Index* corner) const {
  for (const int axis : order) {
    const Index blocks = ceil_div(shape[axis], block[axis]);
    corner[axis] = index % blocks * block[axis];
    index /= blocks;
  }
}

std::vector<Index> RowBlocks::extents(bool is_whole) const {
  std::vector<Index> sizes = block;
  if (!is_whole) sizes[cut] = shape[cut] % block[cut];
  return sizes;
}

}  // namespace kbay::cpu
