#include "patches.hpp"

#include <cstring>

namespace kbay::cpu {

Patches::Patches(const kbay_tensor& image, const sdk::Window& window, Positions positions,
                 Index groups, const Kernels& kernels, bool keeps_bf16)
    : x_(image),
      window_(window),
      positions_(positions),
      channels_(x_.shape[1] / groups),
      element_(sdk::size_of(x_.dtype)),
      lane_(keeps_bf16 ? element_ : sdk::size_of(compute_dtype_of(x_.dtype))),
      load_(keeps_bf16 ? kernels.pairs(KBAY_BF16).narrow : kernels.load(x_.dtype)),
      taps_are_adjacent_(window_.dilation[1] * x_.strides[3] == channels_ * x_.strides[1]) {
  constexpr Index kShortestRun = 8;
  const Index taps_per_run = taps_are_adjacent_ ? window_.kernel[1] : 1;
  run_ = taps_per_run * channels_;
  if (element_ != lane_ || x_.strides[1] != 1 || run_ < kShortestRun) return;
  for (Index tap = 0; tap < window_.taps(); tap += taps_per_run)
    run_offsets_.push_back(tap / window_.kernel[1] * window_.dilation[0] * x_.strides[2] +
                           tap % window_.kernel[1] * window_.dilation[1] * x_.strides[3]);
}

Index Patches::plane_offset(Index line) const {
  const Index plane = line / positions_.down;
  return plane % x_.shape[0] * x_.strides[0] + plane / x_.shape[0] * channels_ * x_.strides[1];
}

bool Patches::point_at(Product& product, Segment* segments, const char* a, Index first_row,
                       Index k) const {
  if (run_offsets_.empty() || product.depth > (kMostSegments - 2) * run_) return false;
  const Index line = first_row / positions_.across;
  const sdk::Pair first{line % positions_.down, first_row - line * positions_.across};
  const sdk::Pair last{first[0], first[1] + product.rows - 1};
  if (last[1] >= positions_.across) return false;
  Index offset = plane_offset(line);
  for (const int side : {0, 1}) {
    const Index start = first[side] * window_.stride[side] - window_.padding[side];
    const Index end = start + (last[side] - first[side]) * window_.stride[side] +
                      (window_.kernel[side] - 1) * window_.dilation[side];
    if (start < 0 || end >= x_.shape[2 + side]) return false;
    offset += start * x_.strides[2 + side];
  }
  product.a = a + offset * element_;
  product.a_row = window_.stride[1] * x_.strides[3];
  product.segments = segments;
  const Index* run = run_offsets_.data() + k / run_;
  for (Index done = 0, skipped = k % run_; done < product.depth; skipped = 0) {
    *segments = {*run++ + skipped, std::min(run_ - skipped, product.depth - done)};
    done += segments++->length;
  }
  return true;
}

void Patches::load(void* lanes, Index pitch, const char* a, Index first_row, Index rows, Index k,
                   Index depth) const {
  for (Index done = 0; done < rows;) {
    const Index position = first_row + done;
    const Index across = position % positions_.across;
    const Index line = position / positions_.across;
    const Index offset = plane_offset(line);
    const Index count = std::min(rows - done, positions_.across - across);
    load_line({static_cast<char*>(lanes) + done * pitch * lane_, pitch, a + offset * element_,
               line % positions_.down, across, count},
              k, depth);
    done += count;
  }
}

void Patches::load_line(const Line& line, Index k, Index depth) const {
  const Index step = window_.stride[1];
  const Index left = line.across * step - window_.padding[1];
  const Index reach =
      left + (line.count - 1) * step + (window_.kernel[1] - 1) * window_.dilation[1];
  // Away from the left and right borders, a whole filter row is contiguous in memory.
  const Index run = taps_are_adjacent_ && left >= 0 && reach < x_.shape[3]
                        ? window_.kernel[1] * channels_
                        : channels_;
  for (Index done = 0; done < depth;) {
    const Index tap = (k + done) / channels_;
    const Index channel = k + done - tap * channels_;
    const Index count = std::min(depth - done, run - (k + done) % run);
    const Index row = line.down * window_.stride[0] - window_.padding[0] +
                      tap / window_.kernel[1] * window_.dilation[0];
    const Index column = left + tap % window_.kernel[1] * window_.dilation[1];
    const Index first = column < 0 ? std::min(ceil_div(-column, step), line.count) : 0;
    Index last = line.count;
    if (reach >= x_.shape[3]) last = std::clamp(ceil_div(x_.shape[3] - column, step), first, last);
    if (row < 0 || row >= x_.shape[2]) last = first;

    char* const to = line.lanes + done * lane_;
    for (Index i = 0; last - first < line.count && i < line.count; ++i) {
      if (i < first || i >= last) std::memset(to + i * line.pitch * lane_, 0, count * lane_);
    }
    if (first < last) {
      const Index offset =
          channel * x_.strides[1] + row * x_.strides[2] + (column + first * step) * x_.strides[3];
      load_(to + first * line.pitch * lane_, line.pitch, line.image + offset * element_,
            {last - first, count, step * x_.strides[3], x_.strides[1]});
    }
    done += count;
  }
}

sdk::Layout outputs_last(const sdk::Graph& graph, int id) {
  const Index* size = graph.tensor(id).shape;
  return {id, {1, size[0], size[3] * size[1] * size[0], size[1] * size[0]}};
}

void ask_for_weights(const sdk::Layout& layout, const char* format, const sdk::Proposal& proposal,
                     sdk::Offer& offer) {
  const kbay_tensor& w = proposal.graph.tensor(layout.tensor);
  if (sdk::has_strides(w, layout) || !sdk::may_pack(proposal.graph, offer.nodes, layout.tensor))
    return ask_for(layout, proposal, offer);
  offer.layouts.push_back({.tensor = layout.tensor,
                           .packed_format = format,
                           .packed_bytes = sdk::element_count(w) * sdk::size_of(w.dtype)});
}

kbay_tensor as_read(kbay_tensor weights, const sdk::Layout& layout) {
  if ((weights.flags & KBAY_TENSOR_PACKED) != 0) std::ranges::copy(layout.strides, weights.strides);
  return weights;
}

void reorder_weights(const kbay_tensor& original, const char* from, const kbay_tensor& packed,
                     char* to) {
  std::vector<Loop> loops;
  for (int axis = 0; axis < original.rank; ++axis)
    loops.push_back({original.shape[axis], {original.strides[axis], packed.strides[axis]}});
  const Index element = sdk::size_of(original.dtype);
  for (Index i = 0; i < sdk::element_count(original); ++i)
    std::memcpy(to + offset_at(loops, i, 1) * element, from + offset_at(loops, i, 0) * element,
                element);
}

void ask_for(const sdk::Layout& layout, const sdk::Proposal& proposal, sdk::Offer& offer) {
  const kbay_tensor& tensor = proposal.graph.tensor(layout.tensor);
  if (sdk::has_strides(tensor, layout)) return;
  offer.layouts.push_back(layout);
  offer.seconds += sdk::copy_seconds(tensor, *proposal.target.device);
}

}  // namespace kbay::cpu
