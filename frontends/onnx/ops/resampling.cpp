// Resizing and sampling of images.
#include "node.hpp"
#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

std::int64_t whole_size(double size) {
  if (!(size >= 0 && size <= 0x1p31)) refuse("a size of {} is not from 0 to 2^31", size);
  return static_cast<std::int64_t>(size);
}

/// The product is rounded to f32 first, as other runtimes do, so that 10 * 0.7 is 7.
ResizedAxis scaled_axis(const Node& node, std::int64_t axis, double scale) {
  if (!(scale > 0)) refuse("the scale {} is not positive", scale);
  return {axis, whole_size(static_cast<float>(node.shape().at(axis)) * static_cast<float>(scale)),
          scale};
}

/// Upsample, and Resize in opset 10.
Results upsample(Node& node) {
  std::vector<ResizedAxis> axes;
  for (const double scale : node.given(1) ? node.reals(1) : node.get<std::vector<double>>("scales"))
    axes.push_back(scaled_axis(node, std::ssize(axes), scale));
  const std::string mode = node.choice("mode", {"nearest", "linear", "bilinear"});
  Value x = node[0];
  for (const ResizedAxis& axis : axes)
    x = interpolate(x, {axis}, {mode, "asymmetric", axis.scale < 1 ? "ceil" : "floor"});
  return x;
}

std::vector<ResizedAxis> axes_of_given_sizes(const Node& node, const Axes& chosen) {
  const Shape sizes = bounded("a size", node.integers(3), 0);
  const std::string policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  std::vector<ResizedAxis> axes;
  std::vector<double> ratios;
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    axes.push_back({chosen[i], sizes.at(i)});
    ratios.push_back(static_cast<double>(sizes[i]) / static_cast<double>(node.shape()[chosen[i]]));
  }
  if (policy == "stretch") return axes;
  for (ResizedAxis& axis : axes) {
    axis.scale = policy == "not_larger" ? std::ranges::min(ratios) : std::ranges::max(ratios);
    axis.size = whole_size(std::round(axis.scale * static_cast<double>(node.shape()[axis.axis])));
  }
  return axes;
}

Results resize(Node& node) {
  if (node.opset() < 11) return upsample(node);
  const InterpolateOptions options{
      node.choice("mode", {"nearest", "linear", "cubic"}),
      node.get<std::string>("coordinate_transformation_mode", "half_pixel"),
      node.get<std::string>("nearest_mode", "round_prefer_floor"),
      node.flag("antialias"),
      node.flag("exclude_outside"),
      node.real("cubic_coeff_a", -0.75),
      node.real("extrapolation_value", 0)};
  const Axes chosen = axes_or_first(node.get<Axes>("axes", Axes()), node.rank(), node.rank());
  std::vector<ResizedAxis> axes;
  if (node.given(3) && product(node.shape(3)) > 0) {
    axes = axes_of_given_sizes(node, chosen);
  } else {
    const std::vector<double> scales = node.reals(2);
    for (const std::int64_t axis : chosen) {
      const ResizedAxis& added = axes.emplace_back(scaled_axis(node, axis, scales.at(axes.size())));
      const double exact = added.scale * static_cast<double>(node.shape()[axis]);
      if (options.coordinates == "align_corners" &&
          std::abs(exact - static_cast<double>(added.size)) > 1e-6 * exact)
        unsupported(
            "align_corners with a scale that gives the fractional size {} is not supported, "
            "because implementations disagree on it; give sizes instead",
            exact);
    }
  }
  if (options.coordinates == "tf_crop_and_resize") {
    const std::vector<double> region = node.reals(1);
    for (std::size_t i = 0; i < axes.size(); ++i) {
      axes[i].start = region.at(i);
      axes[i].end = region.at(axes.size() + i);
    }
  }
  return interpolate(node[0], axes, options);
}

Results sample_grid(Node& node) {
  return grid_sample(node[0], node[1],
                     {node.get<std::string>("mode", "linear"),
                      node.get<std::string>("padding_mode", "zeros"), node.flag("align_corners")});
}

Results affine_grid(Node& node) {
  const Shape image = sub_shape(bounded("a size", node.integers(1), 1), 2);
  const Value theta = widened(node[0]);
  const Shape column = joined(image, {1});
  Values coordinates;
  for (std::int64_t axis = std::ssize(image) - 1; axis >= 0; --axis) {
    const Value places = node.positions(image[axis], theta.dtype());
    const Value spread = node.flag("align_corners")
                             ? 2 * places / std::max<std::int64_t>(image[axis] - 1, 1) - 1
                             : (2 * places + 1) / image[axis] - 1;
    coordinates.push_back(broadcast(along_axis(spread, axis, std::ssize(column)), column));
  }
  coordinates.push_back(ones(node.graph(), column, theta.dtype()));
  const Value points = reshape(concat(coordinates, -1), {product(image), std::ssize(coordinates)});
  return cast(reshape(matmul(points, transpose(theta)),
                      joined(joined({node.shape().at(0)}, image), {std::ssize(image)})),
              node.dtype());
}

}  // namespace

Ops resampling_ops() {
  return {{"AffineGrid", 2, "align_corners", affine_grid},
          {"GridSample", 2, "align_corners mode padding_mode", sample_grid},
          {"Resize", 4,
           "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
           "extrapolation_value "
           "keep_aspect_ratio_policy mode nearest_mode",
           resize},
          {"Upsample", 2, "mode scales", upsample}};
}

}  // namespace kbay::onnx
