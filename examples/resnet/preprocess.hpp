#pragma once

#include <array>

#include "resnet/image.hpp"

namespace example::resnet {

/// timm's evaluation transform: resize the shorter side, crop the centre square, and normalize each
/// channel.
struct Preprocessing {
  /// From config.json.
  explicit Preprocessing(const Json& json);

  /// Appends [3, side, side].
  void apply(const Image& image, std::vector<float>& batch) const;

  std::int64_t side;
  double crop;   ///< timm's crop_pct: the fraction of the shorter side that is kept
  bool bicubic;  ///< or else bilinear
  std::array<float, 3> mean;
  std::array<float, 3> deviation;
};

}  // namespace example::resnet
