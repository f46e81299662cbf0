#include "plan/profile.hpp"

#include "base/access.hpp"
#include "base/json.hpp"

namespace kbay {

using namespace detail;

StepTimer::StepTimer(const Plan& plan, std::span<const Tensor> inputs)
    : outputs_(plan.make_outputs(inputs)), context_(plan) {
  plan.run(context_, inputs, outputs_);
  const PlanData& data = *Access::data(plan);
  while (events_.size() <= data.steps.size()) events_.push_back(data.device->create_event());
}

std::vector<double> StepTimer::run() {
  Execution& execution = *Access::data(context_);
  const std::vector<Step>& steps = execution.plan().steps;
  Device& device = *execution.plan().device;
  {
    const Device::Scope scope(device);
    device.record(events_[0], device.own_stream());
    for (std::size_t i = 0; i < steps.size(); ++i) {
      execution.launch(steps[i]);
      device.record(events_[i + 1], device.own_stream());
    }
  }
  context_.synchronize();
  std::vector<double> seconds;
  for (std::size_t i = 0; i < steps.size(); ++i)
    seconds.push_back(device.elapsed(events_[i], events_[i + 1]));
  return seconds;
}

void Plan::save_profile(const std::string& path, std::span<const Tensor> inputs) const {
  const Device& device = *data_->device;
  const std::vector<double> seconds = StepTimer(*this, inputs).run();
  Json events{
      {{"ph", "M"}, {"name", "process_name"}, {"pid", 0}, {"args", {{"name", device.name()}}}}};
  double start = 0;
  for (std::size_t i = 0; i < data_->steps.size(); ++i) {
    const Step& step = data_->steps[i];
    const double microseconds = seconds[i] * 1e6;
    events.push_back({{"ph", "X"},
                      {"name", join(step.info.ops, " ")},
                      {"cat", step.info.engine},
                      {"ts", start},
                      {"dur", microseconds},
                      {"pid", 0},
                      {"tid", step.info.lane},
                      {"args",
                       {{"engine", step.info.engine},
                        {"knobs", step.info.knobs},
                        {"op", step.region.describe(0)}}}});
    start += microseconds;
  }
  replace_file(path, print_json({{"traceEvents", events}}));
}

}  // namespace kbay
