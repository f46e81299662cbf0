// ResNet as a graph, with the names that timm gives its weights.
#pragma once

#include <array>
#include <kbay/kbay.hpp>

#include "common/files.hpp"

namespace example::resnet {

struct Config {
  /// From config.json.
  explicit Config(const Json& json);

  std::array<int, 4> blocks{};  ///< the number of blocks in each stage
  bool bottleneck = false;
  std::int64_t classes;
};

/// From f32 `images`, whose shape is [N,3,H,W], to f32 logits.
kbay::Graph build(const Config& config, const kbay::Shape& images, kbay::DType precision);

/// Loads the weights, and folds each batch norm into the preceding convolution.
kbay::NamedTensors load_weights(const Path& folder);

}  // namespace example::resnet
