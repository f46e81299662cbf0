// What the attention ops of both domains share.
#pragma once

#include "node.hpp"

namespace kbay::onnx {

/// From [B,S,H*D] to [B,H,S,D].
Value split_heads(const Value& x, std::int64_t heads);
Value merge_heads(const Value& x);

/// Attention on [B,H,S,D], with all that may restrict or change its scores.
struct AttentionCall {
  Value q;
  Value k;
  Value v;
  std::optional<double> scale{};
  double softcap = 0;
  std::optional<Value> allowed{};  ///< bool
  std::optional<Value> bias{};

  /// A bool mask restricts the keys, and a float one is added to the scores.
  void add_mask(const Value& mask);
  /// For each query and key, how far the key is ahead. The first query is at key `offset`.
  [[nodiscard]] Value key_lead(const Node& node, const Value& offset) const;

  /// The scores after each stage: the product, the soft cap, the masks, and softmax.
  [[nodiscard]] Values stages() const;
  /// `causal` is aligned to the bottom right. It cannot be combined with a soft cap.
  [[nodiscard]] Value result(bool causal = false) const;
};

/// Rotates [B,H,S,D] by tables of shape [B or 1, S, pairs].
Value rotated(const Value& x, const Value& cos, const Value& sin, bool interleaved);

}  // namespace kbay::onnx
