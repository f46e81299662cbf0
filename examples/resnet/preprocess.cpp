#include "resnet/preprocess.hpp"

#include <algorithm>
#include <cmath>

namespace example::resnet {
namespace {

double cubic(double x) {
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

/// Resizes the image to the width `resized`, crops the middle `kept` columns, and transposes. So
/// two calls handle both axes.
Image resample_and_turn(const Image& image, std::int64_t resized, std::int64_t kept, bool bicubic) {
  const double step = static_cast<double>(image.width) / static_cast<double>(resized);
  const double blur = std::max(step, 1.0);  // antialiasing: downscaling widens the filter
  const double skipped = std::nearbyint(static_cast<double>(resized - kept) / 2);
  Image turned{kept, image.height, std::vector<std::uint8_t>(kept * image.height * 4)};
  for (std::int64_t column = 0; column < kept; ++column) {
    const double centre = (skipped + static_cast<double>(column) + 0.5) * step;
    const std::int64_t first = std::max<std::int64_t>(std::llround(centre - 2 * blur), 0);
    const std::int64_t last = std::min<std::int64_t>(std::llround(centre + 2 * blur), image.width);
    std::vector<double> weights;
    double total = 0;
    for (std::int64_t source = first; source < last; ++source) {
      const double distance = std::abs(static_cast<double>(source) + 0.5 - centre) / blur;
      total += weights.emplace_back(bicubic ? cubic(distance) : std::max(1 - distance, 0.0));
    }
    for (std::int64_t i = 0; i < image.height * 4; ++i) {
      double sum = 0;
      for (std::int64_t source = first; source < last; ++source)
        sum += weights[source - first] * image.pixels[(i / 4 * image.width + source) * 4 + i % 4];
      turned.pixels[column * image.height * 4 + i] =
          static_cast<std::uint8_t>(std::lround(std::clamp(sum / total, 0.0, 255.0)));
    }
  }
  return turned;
}

}  // namespace

Preprocessing::Preprocessing(const Json& json) {
  const Json& own = json.at("pretrained_cfg");
  side = own.at("input_size").at(1);
  crop = own.value("crop_pct", 0.875);
  bicubic = own.value("interpolation", "bilinear") == "bicubic";
  mean = own.at("mean");
  deviation = own.at("std");
  if (side < 1 || side > 8192 || crop < 0.01 || crop > 1)
    refuse("config.json: input_size or crop_pct is out of range");
}

void Preprocessing::apply(const Image& image, std::vector<float>& batch) const {
  const auto shorter = static_cast<std::int64_t>(static_cast<double>(side) / crop);
  const auto resized = [&](std::int64_t size) {
    return shorter * size / std::min(image.height, image.width);
  };
  const Image square =
      resample_and_turn(resample_and_turn(image, resized(image.width), side, bicubic),
                        resized(image.height), side, bicubic);
  for (int colour = 0; colour < 3; ++colour) {
    for (std::int64_t pixel = 0; pixel < side * side; ++pixel)
      batch.push_back((static_cast<float>(square.pixels[pixel * 4 + colour]) / 255 - mean[colour]) /
                      deviation[colour]);
  }
}

}  // namespace example::resnet
