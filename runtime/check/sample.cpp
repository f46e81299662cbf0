#include "check/sample.hpp"

#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "base/access.hpp"
#include "base/layout.hpp"

namespace kbay::detail {
namespace {

constexpr double kLittleWork = 2e5;
constexpr std::int64_t kFewestIndices = 4;
// The reference matmul costs far less per term than the error bounds cost per element.
constexpr double kTermsPerElement = 200;

/// Union-find over the axes of a region's tensors.
class Axes {
 public:
  explicit Axes(const Region& region) : parents_(region.tensors.size() * kMaxRank + 1) {
    std::iota(parents_.begin(), parents_.end(), 0);
    for (const Node& node : region.nodes) {
      const ValueId output = node.outputs[0];
      const std::size_t rank = region.tensors[output].spec.shape.size();
      std::vector<bool> carried(rank);
      const Shapes shapes = region.input_shapes(node);
      for (std::size_t input = 0; input < node.inputs.size(); ++input) {
        const std::size_t input_rank = region.tensors[node.inputs[input]].spec.shape.size();
        for (std::size_t axis = 0; axis < input_rank; ++axis) {
          std::optional<std::size_t> to;
          if (node.op->kind == OpKind::pointwise) to = axis;
          if (node.op->output_axis_of != nullptr)
            to = node.op->output_axis_of(input, axis, shapes, node.attributes);
          parents_[root(node.inputs[input], axis)] = to ? root(output, *to) : mixed();
          if (to) carried[*to] = true;
        }
      }
      for (const ValueId result : node.outputs) {
        for (std::size_t axis = 0; axis < region.tensors[result].spec.shape.size(); ++axis) {
          const bool is_carried = axis < rank && carried[axis];
          parents_[root(result, axis)] = is_carried ? root(output, axis) : mixed();
        }
      }
    }
  }

  [[nodiscard]] std::size_t root(std::size_t tensor, std::size_t axis) const {
    return find(tensor * kMaxRank + axis);
  }
  /// The root of the set of axes that cannot be sampled, because some op combines elements along
  /// them.
  [[nodiscard]] std::size_t mixed() const { return find(parents_.size() - 1); }

 private:
  [[nodiscard]] std::size_t find(std::size_t axis) const {
    while (parents_[axis] != axis) axis = parents_[axis];
    return axis;
  }

  std::vector<std::size_t> parents_;
};

double elements_in_parts(const Node& node, const Shapes& shapes, const Region& region) {
  std::vector<TensorSpec> specs;
  for (const ValueId input : node.inputs)
    specs.push_back({region.tensors[input].spec.dtype, shapes[specs.size()]});
  const Graph parts = decomposition_of(node, specs);
  double total = 0;
  for (const ValueData& value : Access::data(parts)->values)
    total += static_cast<double>(element_count(value.type.shape));
  return total;
}

}  // namespace

Sample::Sample(const Region& region) : region_(&region) {
  const Axes axes(region);
  std::map<std::size_t, int> numbers;
  for (std::size_t tensor = 0; tensor < region.tensors.size(); ++tensor) {
    std::vector<int>& own = dimension_of_.emplace_back();
    for (const std::int64_t size : region.tensors[tensor].spec.shape) {
      const std::size_t root = axes.root(tensor, own.size());
      const bool mixed = root == axes.mixed();
      own.push_back(mixed ? dimensions() : numbers.emplace(root, dimensions()).first->second);
      if (own.back() == dimensions()) kept_.push_back({size, mixed});
    }
  }
}

void Sample::subsample(const std::vector<Element>& fault_sources) {
  const auto room = [](const Dimension& dimension) {
    return dimension.mixed ? 0 : dimension.count();
  };
  std::mt19937_64 random(kept_.size());
  while (work() > kLittleWork) {
    const auto longest = std::ranges::max_element(kept_, {}, room);
    if (longest == kept_.end() || room(*longest) <= kFewestIndices) break;
    // Bugs are most common at the edges, so take a quarter of the indices from each end.
    constexpr std::int64_t kMostIndices = 1 << 16;
    const std::int64_t count = std::clamp(longest->count() / 2, kFewestIndices, kMostIndices);
    std::set<std::int64_t> indices;
    for (std::int64_t i = 0; i < count / 4; ++i) indices.insert({i, longest->size - 1 - i});
    while (std::ssize(indices) < count)
      indices.insert(static_cast<std::int64_t>(random() % longest->size));
    longest->indices.assign(indices.begin(), indices.end());
  }
  for (const Element& suspect : fault_sources) {
    for (std::size_t axis = 0; axis < suspect.position.size(); ++axis) {
      Indices& indices = kept_[dimension_of_[suspect.tensor][axis]].indices;
      const auto place = std::ranges::lower_bound(indices, suspect.position[axis]);
      if (!indices.empty() && (place == indices.end() || *place != suspect.position[axis]))
        indices.insert(place, suspect.position[axis]);
    }
  }
}

bool Sample::halve(int dimension, const Element& element) {
  Dimension& cut = kept_[dimension];
  if (cut.mixed || cut.count() < 2) return false;
  const std::int64_t half = (cut.count() + 1) / 2;
  std::int64_t first = 0;
  for (std::size_t axis = 0; axis < element.position.size(); ++axis) {
    if (dimension_of_[element.tensor][axis] == dimension &&
        element.position[axis] > cut.at(half - 1))
      first = cut.count() - half;
  }
  Indices indices(half);
  for (std::int64_t i = 0; i < half; ++i) indices[i] = cut.at(first + i);
  cut.indices = std::move(indices);
  return true;
}

bool Sample::is_whole() const {
  return std::ranges::all_of(kept_,
                             [](const Dimension& dimension) { return dimension.indices.empty(); });
}

double Sample::work() const {
  double total = 0;
  for (const Node& node : region_->nodes) {
    Shapes inputs;
    for (const ValueId input : node.inputs)
      total += static_cast<double>(element_count(inputs.emplace_back(shape(input))));
    if (node.op->rounding == Rounding::as_decomposed)
      total += elements_in_parts(node, inputs, *region_);
    const Shape result = shape(node.outputs[0]);
    const auto terms = static_cast<double>(
        node.op->terms == nullptr ? 1 : node.op->terms(inputs, result, node.attributes));
    total += static_cast<double>(element_count(result)) * (1 + terms / kTermsPerElement);
  }
  return total;
}

Shape Sample::shape(int tensor) const {
  Shape sizes;
  for (const int dimension : dimension_of_[tensor]) sizes.push_back(kept_[dimension].count());
  return sizes;
}

Shape Sample::position_in_whole(int tensor, Shape position) const {
  for (std::size_t axis = 0; axis < position.size(); ++axis)
    position[axis] = kept_[dimension_of_[tensor][axis]].at(position[axis]);
  return position;
}

Tensor Sample::take(int tensor, const Tensor& whole) const {
  const Shape sizes = shape(tensor);
  if (sizes == whole.shape()) return whole.to_host();
  Tensor taken = Tensor::empty(whole.dtype(), sizes);
  const std::int64_t element = size_of(whole.dtype());
  const auto* from = static_cast<const char*>(whole.data());
  auto* to = static_cast<char*>(taken.mutable_data());
  const Strides& strides = whole.strides();
  for (std::int64_t i = taken.size(); i-- > 0;) {
    std::int64_t offset = 0;
    std::int64_t rest = i;
    for (std::size_t axis = sizes.size(); axis-- > 0; rest /= sizes[axis])
      offset += kept_[dimension_of_[tensor][axis]].at(rest % sizes[axis]) * strides[axis];
    std::memcpy(to + i * element, from + offset * element, element);
  }
  return taken;
}

}  // namespace kbay::detail
