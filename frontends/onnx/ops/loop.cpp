// Loop and Scan. The host drives them, and the plans of the body are reused between iterations.
#include "node.hpp"
#include "ops/host_tensors.hpp"
#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

/// Runs a body, carries its state over, and collects its other outputs.
class Iterations {
 public:
  explicit Iterations(const HostCall& call)
      : call_(call), body_(*call.get<std::shared_ptr<const Block>>("body")) {}

  /// The node's inputs, without those that the body captures.
  [[nodiscard]] std::size_t own_count() const {
    return call_.inputs.size() - body_.captured.size();
  }

  [[nodiscard]] TypedTensors own_inputs(std::size_t first) const {
    TypedTensors inputs;
    for (std::size_t i = first; i < own_count(); ++i)
      inputs.push_back({call_[i], call_.inputs[i].type});
    return inputs;
  }

  /// The body's inputs are `before`, the state and `after`.
  void step(TypedTensors before, const TypedTensors& after) {
    before.insert(before.end(), state.begin(), state.end());
    before.insert(before.end(), after.begin(), after.end());
    if (before.size() != body_.inputs.size() || body_.outputs.size() < state.size())
      refuse("its body has {} inputs and {} outputs, which do not match its own",
             body_.inputs.size(), body_.outputs.size());
    Frame frame;
    // The state is never static, or each iteration would need a plan of its own.
    for (std::size_t i = 0; i < before.size(); ++i)
      frame[body_.inputs[i]] = {before[i].tensor, before[i].type};
    for (std::size_t i = 0; i < body_.captured.size(); ++i)
      frame[body_.captured[i]] = call_.inputs[own_count() + i];
    TypedTensors& outputs = rows_.emplace_back(call_.run_block(body_, std::move(frame)));
    for (std::size_t i = 0; i < state.size(); ++i) state[i] = std::exchange(outputs[i], {});
    if (outputs.size() == state.size()) rows_.clear();
  }

  /// The final state, and then each collected output, stacked along its axis.
  [[nodiscard]] TypedTensors results(const Axes& axes = {}, const Shape& reversals = {}) const {
    TypedTensors all = state;
    for (std::size_t output = state.size(); output < body_.outputs.size(); ++output) {
      const std::size_t place = output - state.size();
      std::vector<Tensor> parts;
      for (const TypedTensors& row : rows_) parts.push_back(row[output].tensor);
      if (!reversals.empty() && reversals.at(place) != 0) std::ranges::reverse(parts);
      const ModelPort& port = body_.declared_outputs[output];
      TensorSpec declared{port.dtype, port.shape.value_or(Shape())};
      std::ranges::replace(declared.shape, -1, 0);
      all.push_back({stacked(parts, axes.empty() ? 0 : axes.at(place), declared),
                     rows_.empty() ? &element_type(port.dtype) : rows_[0][output].type});
    }
    return all;
  }

  TypedTensors state;

 private:
  const HostCall& call_;
  const Block& body_;
  std::vector<TypedTensors> rows_;
};

TypedTensors loop(HostCall& call) {
  Iterations iterations(call);
  const std::size_t own_count = iterations.own_count();
  const bool has_count = own_count > 0 && call.given(0);
  const bool has_condition = own_count > 1 && call.given(1);
  if (!has_count && !has_condition)
    refuse("it has neither a trip count nor a condition, so it would never end");
  const std::int64_t count = has_count ? call[0].to_vector<std::int64_t>().at(0)
                                       : std::numeric_limits<std::int64_t>::max();
  TypedTensors& state = iterations.state = iterations.own_inputs(2);
  state.insert(state.begin(), {has_condition ? call[1] : Tensor::from(std::vector{true}, {}),
                               &element_type(DType::boolean)});
  for (std::int64_t i = 0; i < count && (!has_condition || state[0].tensor.to_vector<bool>().at(0));
       ++i)
    iterations.step({{Tensor::from(Shape{i}, {}), &element_type(DType::i64)}}, {});
  const TypedTensors results = iterations.results();
  return {results.begin() + 1, results.end()};
}

TypedTensors scan_once(const HostCall& call, const TypedTensors& inputs) {
  const std::int64_t count = call.size("num_scan_inputs", 1);
  if (count > std::ssize(inputs)) refuse("it has fewer inputs than num_scan_inputs");
  Iterations iterations(call);
  iterations.state.assign(inputs.begin(), inputs.end() - count);
  const TypedTensors scanned(inputs.end() - count, inputs.end());
  auto axes = call.get<Axes>("scan_input_axes", Axes(count, 0));
  const auto reversals =
      call.get<Shape>(call.opset() < 9 ? "directions" : "scan_input_directions", Shape(count, 0));
  Shape lengths;
  for (std::int64_t i = 0; i < count; ++i) {
    const Shape& shape = scanned[i].tensor.shape();
    lengths.push_back(shape[axes[i] = normalized_axis(axes.at(i), std::ssize(shape))]);
  }
  if (lengths != Shape(count, lengths[0]))
    refuse("its scanned inputs have the unequal lengths {}", lengths);
  for (std::int64_t step = 0; step < lengths[0]; ++step) {
    TypedTensors slices;
    for (std::int64_t i = 0; i < count; ++i)
      slices.push_back({slice_at(scanned[i].tensor, axes[i],
                                 reversals.at(i) != 0 ? lengths[0] - 1 - step : step),
                        scanned[i].type});
    iterations.step({}, slices);
  }
  return iterations.results(call.get<Axes>("scan_output_axes", Axes()),
                            call.get<Shape>("scan_output_directions", Shape()));
}

/// In opset 8, every input and output has a batch axis in front.
TypedTensors scan(HostCall& call) {
  if (call.opset() >= 9) return scan_once(call, Iterations(call).own_inputs(0));
  if (call.given(0)) unsupported("sequence_lens is not supported");
  const TypedTensors inputs = Iterations(call).own_inputs(1);
  const std::int64_t batch = bounded("the batch", inputs.at(0).tensor.shape().at(0), 1);
  std::vector<TypedTensors> rows;
  for (std::int64_t item = 0; item < batch; ++item) {
    TypedTensors slices;
    for (const TypedTensor& input : inputs) {
      if (input.tensor.shape().at(0) != batch) refuse("its inputs have unequal batch sizes");
      slices.push_back({slice_at(input.tensor, 0, item), input.type});
    }
    rows.push_back(scan_once(call, slices));
  }
  TypedTensors results = rows[0];
  for (std::size_t output = 0; output < results.size(); ++output) {
    std::vector<Tensor> parts;
    for (const TypedTensors& row : rows) parts.push_back(row[output].tensor);
    results[output].tensor = stacked(parts, 0, {});
  }
  return results;
}

}  // namespace

Ops loop_ops() {
  return {{"Loop", kVariadic, "body", {}, 0, loop},
          {"Scan",
           kVariadic,
           "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
           "scan_output_directions",
           {},
           0,
           scan}};
}

}  // namespace kbay::onnx
