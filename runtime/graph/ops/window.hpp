// What convolution and pooling share: a window that slides over the last two axes of an image.
#pragma once

#include "graph/op.hpp"

namespace kbay::detail {

/// Returns an input's Type, and throws unless it is a floating-point tensor of rank 4.
Type image_operand(const Call& call, std::size_t input);
/// Validates an attribute, and normalizes it to {height, width}.
Shape pair_attribute(Call& call, std::string_view name, std::int64_t least);

/// Each Shape member is {height, width}.
struct Window {
  Shape kernel;
  Shape stride;
  Shape padding;
  Shape dilation{1, 1};
  bool ceil_mode = false;

  /// The attributes must have been normalized by pair_attribute.
  Window(Shape kernel_size, const Attributes& attributes);

  [[nodiscard]] std::int64_t span(std::size_t side) const {
    return dilation[side] * (kernel[side] - 1) + 1;
  }
  /// The output size along one axis. Less than 1 if the window does not fit.
  [[nodiscard]] std::int64_t positions(std::size_t side, std::int64_t size) const;
  /// The output height and width. Throws if the window does not fit.
  [[nodiscard]] Shape positions(const Call& call, const Shape& image) const;
  /// Zero-pads the image as far as the windows reach.
  [[nodiscard]] Value padded(const Value& image) const;
  /// Views a padded image as [N, C, output height, output width, kernel height, kernel width].
  [[nodiscard]] Value patches(Value image) const;
};

}  // namespace kbay::detail
