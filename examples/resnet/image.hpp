#pragma once

#include "common/files.hpp"

namespace example::resnet {

struct Image {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::vector<std::uint8_t> pixels{};  ///< red, green, blue and an unused byte, row by row
};

/// Reads a JPEG or PNG file of at most 2^28 pixels. The format is detected from the contents.
Image read_image(const Path& path);

}  // namespace example::resnet
