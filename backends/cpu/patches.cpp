#include "patches.hpp"

#include <cstring>

namespace kbay::cpu {

Patches::Patches(const kbay_tensor& image, const sdk::Window& window, Positions positions,
                 Index groups, const Kernels& kernels)
    : x_(image),
      window_(window),
      positions_(positions),
      channels_(x_.shape[1] / groups),
      element_(sdk::size_of(x_.dtype)),
      lane_(sdk::size_of(compute_dtype_of(x_.dtype))),
      load_(kernels.load(x_.dtype)),
      taps_are_adjacent_(window_.dilation[1] * x_.strides[3] == channels_ * x_.strides[1]) {}

void Patches::load(void* lanes, Index pitch, const char* a, Index first_row, Index rows, Index k,
                   Index depth) const {
  for (Index done = 0; done < rows;) {
    const Index position = first_row + done;
    const Index across = position % positions_.across;
    const Index line = position / positions_.across;
    const Index plane = line / positions_.down;
    const Index offset =
        plane % x_.shape[0] * x_.strides[0] + plane / x_.shape[0] * channels_ * x_.strides[1];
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

void ask_for(const sdk::Layout& layout, const sdk::Proposal& proposal, sdk::Offer& offer) {
  const kbay_tensor& tensor = proposal.graph.tensor(layout.tensor);
  if (sdk::has_strides(tensor, layout)) return;
  offer.layouts.push_back(layout);
  offer.seconds += sdk::copy_seconds(tensor, *proposal.target.device);
}

}  // namespace kbay::cpu
