// cuDNN's requirements for the operands of attention and its gradient.
#pragma once

#include <ops/sequence.hpp>

#include "fusion.hpp"
#include "relayout_graph.hpp"

namespace kbay::cuda::cudnn {

constexpr std::int64_t kVector = kAlignment / 2;  ///< f16 or bf16 elements per 16 bytes

inline std::int64_t rounded_up(std::int64_t count, std::int64_t step) {
  return (count + step - 1) / step * step;
}

/// The SM version, such as 90.
int architecture_of(const kbay_device_info& device);
/// The reason why cuDNN cannot run the op, or null. `heads` has the ids of its [B,H,S,D] tensors.
const char* attention_obstacle(const sdk::Graph& graph, const sdk::Attention& op,
                               const std::vector<int>& heads, const kbay_device_info& device);
/// An offer for node 0 that requests a dense layout for each of `heads` whose rows are misaligned.
sdk::Offer offer_on_aligned_rows(RelayoutGraph& relayout, const std::vector<int>& heads,
                                 double flops, const kbay_device_info& device);

}  // namespace kbay::cuda::cudnn
