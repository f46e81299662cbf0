// GPT-2 as a graph, with the names that Hugging Face gives its weights.
#pragma once

#include <array>
#include <kbay/kbay.hpp>

#include "common/files.hpp"

namespace example::gpt2 {

struct Config {
  /// From config.json.
  explicit Config(const Json& json);

  [[nodiscard]] double attention_scale(std::int64_t layer) const;

  std::int64_t vocabulary;
  std::int64_t positions;
  std::int64_t width;
  std::int64_t inner_width;
  std::int64_t heads;
  std::int64_t layers;
  std::vector<std::int64_t> end_tokens;
  double eps;
  kbay::Value (*activation)(const kbay::Value&);
  bool scales_by_width;
  bool scales_by_layer;
  bool ties_embeddings;
};

/// The shape of one forward pass. Its inputs are `ids` and `positions`, and its output is the
/// logits.
struct Pass {
  std::int64_t batch;
  std::int64_t tokens;
  /// If positive, the pass uses a KV cache with this many positions, and computes logits only for
  /// the last token.
  std::int64_t capacity = 0;
};

/// `precision` is the dtype of the weight matrices. The residual stream and the logits are f32.
kbay::Graph build(const Config& config, const Pass& pass, kbay::DType precision);

/// Splits the fused QKV projection into q, k and v, each [B,H,T,D].
std::array<kbay::Value, 3> split_heads(const kbay::Value& all, std::int64_t heads);
kbay::Value merge_heads(const kbay::Value& x);

/// Loads all weights, or just the one named `only`.
kbay::NamedTensors load_weights(const Path& folder, const std::string& only = "");
/// The inputs for `ids` [B,T], whose first tokens are at `position`.
kbay::NamedTensors inputs_at(std::int64_t position, const kbay::Tensor& ids);

}  // namespace example::gpt2
