// Llama and Qwen2 as a graph.
#pragma once

#include "llama/checkpoint.hpp"

namespace example::llama {

/// The shape of one forward pass. Its inputs are `ids` and `positions`, both [B,T], and its output
/// is the logits.
struct Pass {
  std::int64_t batch;
  std::int64_t tokens;
  /// If positive, the pass uses a KV cache with this many positions. It then gives the logits of
  /// one token for each sequence, which the input `last` [B] picks.
  std::int64_t capacity = 0;
};

struct Storage {
  /// Of the products and the KV cache. With f32, or if they are quantized, matrices stay as stored.
  kbay::DType precision;
  bool is_mapped;  ///< the weights are read where they lie in their file
};

/// The weights have to include `frequencies`, from the configuration.
kbay::Graph build(const Checkpoint& checkpoint, const Pass& pass, const Storage& storage);

}  // namespace example::llama
