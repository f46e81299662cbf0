#include <kbay/backend.hpp>

#include "base/access.hpp"
#include "plan/execution.hpp"

namespace kbay {

using namespace detail;

namespace {

Execution& execution_for(Context& context, const PlanData& plan) {
  const std::unique_ptr<Execution>& execution = Access::data(context);
  if (!execution || &execution->plan() != &plan) refuse("the context was not made for this plan");
  return *execution;
}

}  // namespace

const std::vector<Port>& Plan::inputs() const { return data_->inputs; }
const std::vector<Port>& Plan::outputs() const { return data_->outputs; }
std::int64_t Plan::workspace_bytes() const { return data_->workspace_bytes; }

const PlanOrigin& Plan::origin() const { return data_->origin; }
Graph Plan::graph() const {
  auto copy = std::make_shared<GraphData>(*data_->source);
  copy->is_final = false;
  return Access::make<Graph>(std::move(copy));
}

std::vector<StepInfo> Plan::steps() const {
  std::vector<StepInfo> steps;
  for (const Step& step : data_->steps) steps.push_back(step.info);
  return steps;
}

std::vector<Tensor> Plan::make_outputs(std::span<const Tensor> inputs) const {
  std::vector<Tensor> outputs;
  for (const Port& port : data_->outputs) {
    if (port.overwrites >= std::ssize(inputs))
      refuse("output ", quote(port.name), " overwrites an input that was not given");
    outputs.push_back(port.overwrites == kNone ? allocate_tensor(data_->device, port.spec)
                                               : inputs[port.overwrites]);
  }
  return outputs;
}

void Plan::prepare(Context& context, std::span<const Tensor> inputs) const {
  execution_for(context, *data_).prepare(inputs);
}

void Plan::run(Context& context, std::span<const Tensor> inputs,
               std::span<const Tensor> outputs) const {
  Execution& execution = execution_for(context, *data_);
  if (!execution.has_workspace()) refuse("this Context has released its workspace");
  execution.bind(inputs, outputs);
  execution.launch_all();
}

double Plan::median_seconds(std::span<const Tensor> inputs, double budget) const {
  constexpr double kShortestSample = 5e-4;  // seconds; far above the timer's overhead
  constexpr std::size_t kFewestSamples = 5;
  constexpr std::int64_t kMostRepeats = 1 << 16;
  Device& device = *data_->device;
  const std::vector<Tensor> outputs = make_outputs(inputs);
  Context context(*this);
  const Device::Handle start = device.create_event();
  const Device::Handle stop = device.create_event();
  const auto sample = [&](std::int64_t repeats) {
    device.record(start, device.own_stream());
    for (std::int64_t i = 0; i < repeats; ++i) run(context, inputs, outputs);
    device.record(stop, device.own_stream());
    context.synchronize();
    return device.elapsed(start, stop);
  };

  sample(1);
  std::int64_t repeats = 1;
  while (repeats < kMostRepeats && sample(repeats) < kShortestSample) repeats *= 2;
  std::vector<double> samples;
  for (double spent = 0; spent < budget || samples.size() < kFewestSamples;) {
    spent += std::max(samples.emplace_back(sample(repeats)), kShortestSample);
  }
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  std::nth_element(samples.begin(), middle, samples.end());
  return *middle / static_cast<double>(repeats);
}

Context::Context(const Plan& plan, const ContextOptions& options) {
  const std::shared_ptr<const PlanData>& data = Access::data(plan);
  Device& device = *data->device;
  data_ = std::make_unique<Execution>(data, options.stream.value_or(device.own_stream()));
  if (options.workspace) {
    data_->use_workspace(options.workspace);
  } else if (data->workspace_bytes > 0) {
    data_->use_workspace(allocate_tensor(data->device, {DType::u8, {data->workspace_bytes}}));
    // The allocation is ordered on the backend's stream, not the caller's.
    if (options.stream) device.synchronize(device.own_stream());
  }
  if (data->may_fault) data_->create_fault_word();
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

void Context::set_workspace(Tensor workspace) {
  if (!data_) refuse("this Context has been moved from");
  data_->use_workspace(std::move(workspace));
}

void Context::synchronize() {
  if (data_) data_->synchronize();
}

}  // namespace kbay
