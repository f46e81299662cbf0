#include "check/step_checker.hpp"

#include <cstring>

#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "check/compare.hpp"

namespace kbay::detail {
namespace {

Tensor literal_tensor(const RegionTensor& tensor) {
  const Tensor one = Tensor::empty(tensor.spec.dtype, {});
  std::memcpy(one.mutable_data(), &*tensor.literal, size_of(tensor.spec.dtype));
  return one.view(tensor.spec.shape, Strides(tensor.spec.shape.size(), 0));
}

/// The index of the largest relative difference, or -1 if the arrays are equal.
template <class T>
std::int64_t furthest_index(const T* a, const T* b, std::int64_t count) {
  // Near zero, rounding alone gives large relative differences, so the median magnitude is used as
  // a floor for the denominator.
  constexpr std::int64_t kProbes = 1001;
  std::vector<double> sizes{0};
  for (std::int64_t i = 0; i < count; i += count / kProbes + 1) {
    if (const double size = std::abs(convert<double>(b[i])); std::isfinite(size))
      sizes.push_back(size);
  }
  const auto middle = sizes.begin() + std::ssize(sizes) / 2;
  std::nth_element(sizes.begin(), middle, sizes.end());

  std::int64_t furthest = -1;
  double most = -1;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto x = convert<double>(a[i]);
    const auto y = convert<double>(b[i]);
    if (std::is_integral_v<T> ? convert<std::int64_t>(a[i]) == convert<std::int64_t>(b[i])
                              : x == y || (std::isnan(x) && std::isnan(y)))
      continue;
    if (!std::isfinite(x) || !std::isfinite(y)) return i;
    const double difference = std::abs(x - y);
    const double size = std::max(std::abs(x), std::abs(y)) + *middle;
    if (difference <= most * size) continue;
    most = difference / size;
    furthest = i;
  }
  return furthest;
}

}  // namespace

Tensor host_copy(const Tensor& tensor) {
  if (tensor.size() == 0) return Tensor::empty(tensor.dtype(), tensor.shape());
  Shape shape = tensor.shape();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (tensor.strides()[axis] == 0) shape[axis] = 1;
  }
  Strides strides = dense_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  return tensor.view(shape, tensor.strides()).to_host().view(tensor.shape(), strides);
}

std::vector<Element> furthest_apart(const Region& region, const HostTensors& a,
                                    const HostTensors& b) {
  std::vector<Element> found;
  for (int id = 0; id < std::ssize(region.tensors); ++id) {
    if (!region.tensors[id].escapes) continue;
    const std::int64_t index = visit_dtype(a[id].dtype(), [&]<class T>(T) {
      return furthest_index(static_cast<const T*>(a[id].data()),
                            static_cast<const T*>(b[id].data()), a[id].size());
    });
    if (index >= 0) found.push_back({id, position_of(index, a[id].shape())});
  }
  return found;
}

StepChecker::StepChecker(const Oracle& oracle, const Region& region, Sample sample,
                         const HostTensors& inputs)
    : region_(region), sample_(std::move(sample)), expected_(region.tensors.size()) {
  std::vector<int> uses(expected_.size());
  for (const Node& node : region.nodes) {
    for (const ValueId input : node.inputs) ++uses[input];
  }
  for (const Node& node : region.nodes) {
    std::vector<Expected> operands;
    for (const ValueId input : node.inputs) {
      const RegionTensor& tensor = region.tensors[input];
      if (!expected_[input].values)
        expected_[input] = oracle.as_read(Expected::exactly(
            sample_.take(input, tensor.literal ? literal_tensor(tensor) : inputs[input])));
      operands.push_back(expected_[input]);
      if (--uses[input] == 0 && !tensor.escapes) expected_[input] = {};
    }
    std::vector<DType> types;
    for (const ValueId output : node.outputs) types.push_back(region.tensors[output].spec.dtype);
    const std::vector<Expected> results = oracle.evaluate_with_bounds(node, operands, types);
    for (std::size_t i = 0; i < results.size(); ++i)
      expected_[node.outputs[i]] = oracle.as_written(results[i]);
  }
}

Verdict StepChecker::judge(const HostTensors& outputs) const {
  return judge_against(outputs, expected_);
}

Verdict StepChecker::judge(const HostTensors& outputs, const HostTensors& others) const {
  std::vector<Expected> theirs = expected_;
  for (int id = 0; id < std::ssize(theirs); ++id) {
    if (!region_.tensors[id].escapes) continue;
    theirs[id].values = Expected::exactly(sample_.take(id, others[id])).values;
    if (!theirs[id].bound) continue;
    theirs[id].bound = theirs[id].bound.to_host();
    for (double& bound :
         std::span(static_cast<double*>(theirs[id].bound.mutable_data()), theirs[id].bound.size()))
      bound *= 2;
  }
  return judge_against(outputs, theirs);
}

Verdict StepChecker::judge_against(const HostTensors& outputs,
                                   const std::vector<Expected>& expected) const {
  Verdict worst;
  std::int64_t unjudged = 0;
  for (int id = 0; id < std::ssize(expected) && worst.passed(); ++id) {
    if (!region_.tensors[id].escapes) continue;
    Comparison result =
        compare(sample_.take(id, outputs[id]), expected[id], region_.nodes.size() == 1,
                [&](const Shape& position) { return sample_.position_in_whole(id, position); });
    unjudged += result.unjudged;
    if (!result.passed || result.relative_error > worst.comparison.relative_error)
      worst = {std::move(result), id};
  }
  worst.comparison.unjudged = unjudged;
  if (!worst.passed() && !sample_.is_whole())
    worst.comparison.reason = "in a sample, " + worst.comparison.reason;
  return worst;
}

}  // namespace kbay::detail
