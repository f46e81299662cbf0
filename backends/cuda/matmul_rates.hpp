#pragma once

#include <kbay/sdk/fusion.hpp>

namespace kbay::cuda {

/// Whether node 0, a matmul or a convolution, may round its inputs to TF32.
inline bool may_use_tf32(const sdk::Graph& graph, const kbay_target& target) {
  return graph.output(0).dtype == KBAY_F32 && (target.policy & KBAY_POLICY_ALLOW_TF32) != 0;
}

/// How much slower node 0's dtype is than the device's peak rate, which is for f16 and bf16.
inline double slowdown_of(const sdk::Graph& graph, bool tf32) {
  if (sdk::is_half(graph.output(0).dtype)) return 1;
  if (graph.op(0) == "int8_matmul") return 0.5;
  return tf32 ? 2 : 16;
}

/// The FLOPs of node 0, a matmul, scaled by that slowdown.
inline double weighted_flops(const sdk::Graph& graph, bool tf32) {
  return sdk::matmul_flops(graph, 0) * slowdown_of(graph, tf32);
}

}  // namespace kbay::cuda
