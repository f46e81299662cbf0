#include "check/stepper.hpp"

namespace kbay::detail {

StepData run_step(Execution& execution, const Step& step) {
  const std::vector<RegionTensor>& tensors = step.region.tensors;
  const std::shared_ptr<Device>& device = execution.plan().device;
  const auto tensor_at = [&](std::size_t i) {
    const TensorSpec& spec = tensors[i].spec;
    return make_tensor(device, execution.locate(step.operands[i]),
                       {spec.dtype, spec.shape, spec.strides}, nullptr);
  };
  StepData data{HostTensors(tensors.size()), HostTensors(tensors.size())};
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].is_input()) data.inputs[i] = host_copy(tensor_at(i));
  }
  // 0xff bytes are NaN in every float dtype, so a step that reads uninitialized workspace fails.
  const std::string poison(step.kernel->workspace_bytes, '\xff');
  if (!poison.empty())
    device->upload(execution.locate({step.scratch}), poison.data(), std::ssize(poison),
                   device->own_stream());
  {
    const Device::Scope scope(*device);
    execution.launch(step);
  }
  execution.synchronize();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].escapes) data.outputs[i] = tensor_at(i).to_host();
  }
  return data;
}

}  // namespace kbay::detail
