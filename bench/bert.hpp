// BERT's encoder, written by hand with Kernelbay's fused ops.
#pragma once

#include <kbay/kbay.hpp>

namespace bench {

inline kbay::Value linear(const kbay::Value& x, const std::string& name) {
  return matmul(x, transpose(kbay::weight(name + ".weight"))) + kbay::weight(name + ".bias");
}

inline kbay::Value norm(const kbay::Value& x, const std::string& name) {
  return layer_norm(x, kbay::weight(name + ".weight"), kbay::weight(name + ".bias"), 1e-12);
}

/// `x` is [batch, length, width], and `is_token` is false for padding.
inline kbay::Value encoder_layers(kbay::Value x, const kbay::Value& is_token, std::int64_t layers,
                                  std::int64_t heads) {
  const kbay::Shape tokens = is_token.shape();
  const kbay::Value mask = reshape(is_token, {tokens[0], 1, 1, tokens[1]});
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    const std::string prefix = std::to_string(layer) + ".";
    const auto by_head = [&](const char* name) {
      return permute(reshape(linear(x, prefix + name), {tokens[0], tokens[1], heads, -1}),
                     {0, 2, 1, 3});
    };
    const kbay::Value mixed = attention(by_head("q"), by_head("k"), by_head("v"), {.mask = mask});
    const kbay::Value merged = reshape(permute(mixed, {0, 2, 1, 3}), x.shape());
    x = norm(x + linear(merged, prefix + "out"), prefix + "norm1");
    x = norm(x + linear(gelu(linear(x, prefix + "up")), prefix + "down"), prefix + "norm2");
  }
  return x;
}

}  // namespace bench
