// The iteration space that the ops with a list of indices share.
#pragma once

#include "tiled_loop.hpp"

namespace kbay::cpu {

/// Slices move from `from` to the result. The loops have the strides of those two, and `slices`
/// also that of the index.
struct Slices {
  Slices(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host);

  [[nodiscard]] const Index* indices(const kbay_run& run) const {
    return sdk::address<Index>(run.buffers[index]);
  }
  /// The address of the source's slice `place` if `side` is 0, and else of the result's.
  [[nodiscard]] char* start(const kbay_run& run, std::size_t side, Index outer_index,
                            Index place) const {
    return sdk::address(run.buffers[side == 0 ? from : result]) +
           (offset_at(outer, outer_index, side) + place * slices.strides[side]) * element;
  }
  /// Copies x to the result, unless the op selects or works in place.
  void copy_operand(const kbay_run& run) const;

  int x;
  int index;
  int from;
  int result;
  Index element;
  Index limit;
  Load load;
  Store store;
  Loop slices;
  std::vector<Loop> outer;
  /// The innermost loop in memory. It has one element if the indexed axis is innermost.
  Loop row{1, {0, 0}};
  std::optional<TiledLoop> copy;
};

std::unique_ptr<sdk::Kernel> build_index_add(const kbay_step& step);
void propose_weighted_select(const sdk::Proposal& proposal);
std::unique_ptr<sdk::Kernel> build_weighted_select(const kbay_step& step);

}  // namespace kbay::cpu
