// What cuDNN asks of the operands of attention and of its gradient.
#pragma once

#include <ops/sequence.hpp>

#include "fusion.hpp"
#include "relayout_graph.hpp"

namespace kbay::cuda::cudnn {

constexpr std::int64_t kVector = kAlignment / 2;  ///< elements

inline std::int64_t rounded_up(std::int64_t count, std::int64_t step) {
  return (count + step - 1) / step * step;
}

/// Such as 90.
int architecture_of(const kbay_device_info& device);
/// Or null. `heads` are tensors [B,H,S,D].
const char* attention_obstacle(const sdk::Graph& graph, const sdk::Attention& op,
                               const std::vector<int>& heads, const kbay_device_info& device);
/// Node 0, with a dense layout for each of `heads` whose rows are not aligned.
sdk::Offer offer_on_aligned_rows(RelayoutGraph& relayout, const std::vector<int>& heads,
                                 double flops, const kbay_device_info& device);

}  // namespace kbay::cuda::cudnn
