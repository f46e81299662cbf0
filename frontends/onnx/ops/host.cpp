// Ops whose result has a size that depends on data. They run on the host, between plans.
#include "node.hpp"
#include "ops/host_tensors.hpp"
#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

TypedTensor index_tensor(const Shape& values, const Shape& shape) {
  return {Tensor::from(values, shape), &element_type(DType::i64)};
}

Shape true_positions(const Tensor& x) {
  const Tensor flags = x.to_host(DType::boolean);
  Shape positions;
  for (std::int64_t i = 0, count = flags.size(); i < count; ++i) {
    if (static_cast<const std::uint8_t*>(flags.data())[i] != 0) positions.push_back(i);
  }
  return positions;
}

TypedTensors non_zero(HostCall& call) {
  const Shape& shape = call[0].shape();
  const Shape positions = true_positions(call[0]);
  Shape coordinates;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const std::int64_t stride = product(sub_shape(shape, axis + 1));
    for (const std::int64_t position : positions)
      coordinates.push_back(position / stride % shape[axis]);
  }
  return {index_tensor(coordinates, {std::ssize(shape), std::ssize(positions)})};
}

/// The first input and its axis. Without that attribute, the input is flattened.
std::pair<Tensor, std::int64_t> input_and_axis(const HostCall& call) {
  if (!call.has("axis")) return {call[0].to_host().view({call[0].size()}), 0};
  return {call[0].to_host(), normalized_axis(call.integer("axis"), std::ssize(call[0].shape()))};
}

TypedTensors compress(HostCall& call) {
  const auto [x, axis] = input_and_axis(call);
  Shape kept = true_positions(call[1]);
  std::erase_if(kept, [&, size = x.shape()[axis]](std::int64_t index) { return index >= size; });
  return {{selected_slices(x, axis, kept), call.inputs[0].type}};
}

/// For each slice, the index of the first that equals it; and those indices in ascending order of
/// their slices.
template <class T>
std::pair<Shape, Shape> first_equal_slices(const Tensor& x, std::int64_t axis) {
  const auto is_less = [](const std::vector<T>& a, const std::vector<T>& b) {
    return std::ranges::lexicographical_compare(
        a, b, [](T p, T q) { return p < q || (std::isnan(q) && !std::isnan(p)); });
  };
  std::map<std::vector<T>, std::int64_t, decltype(is_less)> seen;
  Shape firsts;
  for (std::int64_t i = 0; i < x.shape()[axis]; ++i)
    firsts.push_back(seen.emplace(slice_at(x, axis, i).to_vector<T>(), i).first->second);
  Shape ascending;
  for (const auto& [slice, first] : seen) ascending.push_back(first);
  return {firsts, ascending};
}

TypedTensors unique(HostCall& call) {
  const auto [x, axis] = input_and_axis(call);
  if (is_uint64(*call.inputs[0].type))
    unsupported("the element type uint64 is not supported for this op");
  auto [inverse, kept] = is_float(x.dtype()) ? first_equal_slices<double>(x, axis)
                                             : first_equal_slices<std::int64_t>(x, axis);
  if (!call.flag("sorted", true)) std::ranges::sort(kept);
  Shape rank_of(inverse.size());
  for (std::int64_t i = 0; i < std::ssize(kept); ++i) rank_of[kept[i]] = i;
  Shape counts(kept.size());
  for (std::int64_t& index : inverse) ++counts[index = rank_of[index]];
  return {{selected_slices(x, axis, kept), call.inputs[0].type},
          index_tensor(kept, {std::ssize(kept)}),
          index_tensor(inverse, {std::ssize(inverse)}),
          index_tensor(counts, {std::ssize(counts)})};
}

/// Along one axis, where a box starts and ends.
std::pair<float, float> extent_of(const float* box, int axis, bool is_centred) {
  if (is_centred) return {box[axis] - box[2 + axis] / 2, box[axis] + box[2 + axis] / 2};
  return std::minmax(box[axis], box[2 + axis]);
}

float intersection_over_union(const float* a, const float* b, bool is_centred) {
  float intersection = 1;
  float area_a = 1;
  float area_b = 1;
  for (const int axis : {0, 1}) {
    const auto [a_start, a_end] = extent_of(a, axis, is_centred);
    const auto [b_start, b_end] = extent_of(b, axis, is_centred);
    intersection *= std::max(std::min(a_end, b_end) - std::max(a_start, b_start), 0.0F);
    area_a *= a_end - a_start;
    area_b *= b_end - b_start;
  }
  return intersection > 0 ? intersection / (area_a + area_b - intersection) : 0;
}

TypedTensors non_max_suppression(HostCall& call) {
  const Shape shape = sub_shape(call[1].shape(), 0, 3);  // batch, classes, boxes
  if (call[1].shape() != shape || call[0].shape() != Shape{shape[0], shape[2], 4})
    refuse("the boxes, {}, do not match the scores, {}", call[0].shape(), call[1].shape());
  const std::vector<float> boxes = call[0].to_vector<float>();
  const std::vector<float> scores = call[1].to_vector<float>();
  const std::int64_t most = call.given(2) ? call[2].to_vector<std::int64_t>().at(0) : 0;
  const float most_overlap = call.given(3) ? call[3].to_vector<float>().at(0) : 0;
  const float least_score = call.given(4) ? call[4].to_vector<float>().at(0) : -HUGE_VALF;
  const bool is_centred = call.flag("center_point_box");
  Shape selected;
  for (std::int64_t row = 0; row * shape[2] < std::ssize(scores); ++row) {
    const std::int64_t batch = row / shape[1];
    const auto score = [&](std::int64_t box) { return scores[row * shape[2] + box]; };
    const auto corners = [&](std::int64_t box) { return &boxes[(batch * shape[2] + box) * 4]; };
    Shape candidates = axis_range(0, shape[2]);
    std::erase_if(candidates, [&](std::int64_t box) { return !(score(box) > least_score); });
    std::ranges::stable_sort(candidates, std::greater(), score);
    Shape kept;
    for (const std::int64_t box : candidates) {
      if (std::ssize(kept) >= most) break;
      const auto overlaps = [&](std::int64_t other) {
        return intersection_over_union(corners(box), corners(other), is_centred) > most_overlap;
      };
      if (std::ranges::none_of(kept, overlaps))
        selected.insert(selected.end(), {batch, row % shape[1], kept.emplace_back(box)});
    }
  }
  return {index_tensor(selected, {std::ssize(selected) / 3, 3})};
}

}  // namespace

Ops host_ops() {
  return {{"Compress", 2, "axis", {}, 0, compress},
          {"NonMaxSuppression", 5, "center_point_box", {}, 0, non_max_suppression},
          {"NonZero", 1, "", {}, 0, non_zero},
          {"Unique", 1, "axis sorted", {}, 0, unique}};
}

}  // namespace kbay::onnx
