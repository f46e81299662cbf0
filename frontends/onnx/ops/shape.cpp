// Ops that read a shape, or rearrange elements by a fixed rule.
#include "node.hpp"
#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

/// An index that may count from the end, clamped to [least, most].
std::int64_t clamped_index(std::int64_t index, std::int64_t size, std::int64_t least,
                           std::int64_t most) {
  return std::max(std::min(index < 0 ? index + size : index, most), least);
}

Results shape_of(Node& node) {
  const std::int64_t rank = node.rank();
  const std::int64_t start = clamped_index(node.integer("start", 0), rank, 0, rank);
  const Shape sizes =
      sub_shape(node.shape(), start, clamped_index(node.integer("end", rank), rank, start, rank));
  node.result_type = nullptr;
  return node.constant(Tensor::from(sizes, {std::ssize(sizes)}));
}

Results size_of_input(Node& node) {
  node.result_type = nullptr;
  return full(node.graph(), {}, product(node.shape()), DType::i64);
}

/// A reshape to the same shape would count as a barrier in the graph's text.
Value reshaped(const Value& x, const Shape& shape) {
  const Value result = reshape(x, shape);
  return result.shape() == x.shape() ? x : result;
}

Results reshape_to_input(Node& node) {
  Shape shape = node.integers(1);
  for (std::size_t axis = 0; axis < shape.size() && !node.flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape[axis] = node.shape().at(axis);
  }
  return reshaped(node[0], shape);
}

Results flatten(Node& node) {
  const std::int64_t axis = node.integer("axis", 1) == node.rank() ? node.rank() : node.axis(1);
  return reshaped(
      node[0], {product(sub_shape(node.shape(), 0, axis)), product(sub_shape(node.shape(), axis))});
}

Results squeeze_axes(Node& node) {
  const Axes axes = node.list("axes", 1);
  for (const std::int64_t axis : axes) {
    if (node.shape()[normalized_axis(axis, node.rank())] != 1)
      refuse("axis {} of {} is not of size 1", axis, node.shape());
  }
  return squeeze(node[0], axes);
}

Results unsqueeze_axes(Node& node) {
  const Axes given = node.list("axes", 1);
  Axes axes = axes_or_first(given, 0, node.rank() + std::ssize(given));
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) refuse("the axes {} repeat", given);
  Shape shape = node.shape();
  for (const std::int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshaped(node[0], shape);
}

Results transpose_axes(Node& node) {
  const Axes forward = axis_range(0, node.rank());
  return permute(node[0], node.get<Axes>("perm", Axes(forward.rbegin(), forward.rend())));
}

Results expand(Node& node) {
  Shape shape = bounded("a size", node.integers(1), 0);
  const Shape& own = node.shape();
  if (shape.size() < own.size()) shape.insert(shape.begin(), own.size() - shape.size(), 1);
  for (std::size_t back = 1; back <= own.size(); ++back) {
    if (shape[shape.size() - back] == 1) shape[shape.size() - back] = own[own.size() - back];
  }
  return broadcast(node[0], shape);
}

Results tile(Node& node) {
  const Shape repeats = bounded("repeats", node.integers(1), 0);
  Value x = node[0];
  for (std::int64_t axis = 0; axis < node.rank(); ++axis) {
    if (repeats.at(axis) == 1) continue;
    Shape shape = x.shape();
    const Shape blocks{product(sub_shape(shape, 0, axis)), repeats[axis],
                       product(sub_shape(shape, axis))};
    shape[axis] = product({shape[axis], repeats[axis]});
    x = reshape(broadcast(reshape(x, {blocks[0], 1, blocks[2]}), blocks), shape);
  }
  return x;
}

Results concatenate(Node& node) {
  Values parts;
  for (std::size_t i = 0; i < node.input_count(); ++i) {
    // Exporters give an empty operand, such as a new cache, any shape.
    if (product(node.shape(i)) > 0) parts.push_back(node[i]);
  }
  for (std::size_t i = 0, count = parts.empty() ? node.input_count() : 0; i < count; ++i)
    parts.push_back(node[i]);
  return parts.size() == 1 ? parts[0] : concat(parts, node.integer("axis"));
}

Results split_parts(Node& node) {
  const std::int64_t axis = node.axis(0);
  const std::int64_t size = node.shape()[axis];
  const std::int64_t count = std::ssize(node.instruction.outputs);
  Shape sizes = bounded("split", node.list("split", 1), 0);
  const std::int64_t each = (size + count - 1) / count;
  for (std::int64_t i = 0, missing = sizes.empty() ? count : 0; i < missing; ++i)
    sizes.push_back(std::clamp<std::int64_t>(size - i * each, 0, each));
  if (std::reduce(sizes.begin(), sizes.end()) != size || std::ssize(sizes) != count)
    refuse("the sizes {} do not split {} into {} outputs", sizes, size, count);
  Results parts;
  for (std::int64_t start = 0; const std::int64_t length : sizes) {
    parts.push_back(slice(node[0], axis, start, start + length));
    start += length;
  }
  return parts;
}

Results slice_axes(Node& node) {
  const Shape starts = node.list("starts", 1);
  const Shape ends = node.list("ends", 2);
  const Axes axes = axes_or_first(node.list("axes", 3), std::ssize(starts), node.rank());
  const Shape steps = node.given(4) ? node.integers(4) : Shape(starts.size(), 1);
  Value x = node[0];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t size = x.shape()[axes[i]];
    const std::int64_t step = std::clamp(steps.at(i), -size - 1, size + 1);
    if (step == 0) refuse("a step is 0");
    const bool forward = step > 0;
    const std::int64_t last = forward ? size : size - 1;
    const std::int64_t start = clamped_index(starts.at(i), size, 0, last);
    const std::int64_t end = clamped_index(ends.at(i), size, forward ? 0 : -1, last);
    if (start == 0 && end == size && step == 1) continue;
    x = forward ? slice(x, axes[i], start, std::max(end, start), step)
                : slice(flip(slice(x, axes[i], end + 1, std::max(start, end) + 1), {axes[i]}),
                        axes[i], 0, size, -step);
  }
  return x;
}

/// Negative counts remove elements.
Value padded_or_cropped(Value x, Shape before, Shape after, std::string_view mode,
                        const Value& fill) {
  for (std::int64_t axis = 0; axis < std::ssize(before); ++axis) {
    const std::int64_t start = std::max<std::int64_t>(-before[axis], 0);
    const std::int64_t stop = x.shape()[axis] + std::min<std::int64_t>(after[axis], 0);
    if (stop < start) refuse("its pads remove more than all of axis {}", axis);
    if (before[axis] < 0 || after[axis] < 0) x = slice(x, axis, start, stop);
    before[axis] = std::max<std::int64_t>(before[axis], 0);
    after[axis] = std::max<std::int64_t>(after[axis], 0);
  }
  return before == after && before == Shape(before.size(), 0) ? x
                                                              : pad(x, before, after, mode, fill);
}

Results pad_axes(Node& node) {
  const Shape counts =
      bounded("pads", node.list("pads", 1), std::numeric_limits<std::int32_t>::min());
  const Axes axes = axes_or_first(node.list("axes", 3), node.rank(), node.rank());
  if (counts.size() != 2 * axes.size())
    refuse("the pads {} are not two for each of {} axes", counts, axes.size());
  Shape before(node.rank(), 0);
  Shape after = before;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = counts[i];
    after[axes[i]] = counts[axes.size() + i];
  }
  const std::string mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const bool has_value = node.given(2) && product(node.shape(2)) > 0;
  return padded_or_cropped(node[0], before, after,
                           mode == "edge" ? "replicate" : (mode == "wrap" ? "circular" : mode),
                           has_value ? reshaped(node[2], {}) : node.real("value", 0));
}

Results center_crop_pad(Node& node) {
  const Shape sizes = bounded("a size", node.integers(1), 0);
  const Axes axes = axes_or_first(node.get<Axes>("axes", Axes()), node.rank(), node.rank());
  Shape before(node.rank(), 0);
  Shape after = before;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t growth = sizes.at(i) - node.shape()[axes[i]];
    before[axes[i]] = growth / 2;
    after[axes[i]] = growth - growth / 2;
  }
  return padded_or_cropped(node[0], before, after, "constant", 0);
}

Results depth_to_space(Node& node) {
  const Shape x = sub_shape(node.shape(), 0, 4);
  const std::int64_t block = node.size("blocksize", 1);
  const std::int64_t channels = exact_quotient(x[1], block * block);
  const Value blocks = node.choice("mode", {"DCR", "CRD"}) == "DCR"
                           ? permute(reshape(node[0], {x[0], block, block, channels, x[2], x[3]}),
                                     {0, 3, 4, 1, 5, 2})
                           : permute(reshape(node[0], {x[0], channels, block, block, x[2], x[3]}),
                                     {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {x[0], channels, x[2] * block, x[3] * block});
}

Results space_to_depth(Node& node) {
  const Shape x = sub_shape(node.shape(), 0, 4);
  const std::int64_t block = node.size("blocksize", 1);
  const Shape blocks{x[0], x[1], exact_quotient(x[2], block), block, exact_quotient(x[3], block),
                     block};
  const Axes order = node.choice("mode", {"DCR", "CRD"}) == "DCR" ? Axes{0, 3, 5, 1, 2, 4}
                                                                  : Axes{0, 1, 3, 5, 2, 4};
  return reshape(permute(reshape(node[0], blocks), order),
                 {x[0], product({x[1], block, block}), blocks[2], blocks[4]});
}

Results triangle(Node& node) {
  const std::int64_t diagonal = node.given(1) ? node.integers(1).at(0) : 0;
  return node.flag("upper", true) ? triu(node[0], diagonal) : tril(node[0], diagonal);
}

}  // namespace

Ops shape_ops() {
  return {{"CenterCropPad", 2, "axes", center_crop_pad},
          {"Concat", kVariadic, "axis", concatenate, kAnyInteger},
          {"DepthToSpace", 1, "blocksize mode", depth_to_space, kAnyInteger},
          {"Expand", 2, "", expand, kAnyInteger},
          {"Flatten", 1, "axis", flatten, kAnyInteger | kView},
          {"Pad", 4, "mode pads value", pad_axes, kAnyInteger},
          {"Reshape", 2, "allowzero", reshape_to_input, kAnyInteger | kView},
          {"Shape", 1, "start end", shape_of, kAnyInteger | kReadsNoValues},
          {"Size", 1, "", size_of_input, kAnyInteger | kReadsNoValues},
          {"Slice", 5, "starts ends axes", slice_axes, kAnyInteger},
          {"SpaceToDepth", 1, "blocksize mode", space_to_depth, kAnyInteger},
          {"Split", 2, "axis split num_outputs", split_parts, kAnyInteger},
          {"Squeeze", 2, "axes", squeeze_axes, kAnyInteger | kView},
          {"Tile", 2, "", tile, kAnyInteger},
          {"Transpose", 1, "perm", transpose_axes, kAnyInteger | kView},
          {"Trilu", 2, "upper", triangle, kAnyInteger},
          {"Unsqueeze", 2, "axes", unsqueeze_axes, kAnyInteger | kView}};
}

}  // namespace kbay::onnx
