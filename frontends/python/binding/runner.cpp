#include "runner.hpp"

#include "memory_pool.hpp"

namespace kbay::python {

Runner::Runner(DevicePointer on, Plan made) : device(std::move(on)), plan(std::move(made)) {
  for (const StepInfo& step : plan.steps()) {
    for (const std::string& op : step.ops)
      takes_indices_ =
          takes_indices_ || op.starts_with("index_") || op.starts_with("cross_entropy");
  }
  pools_outputs_ = device->is_host && std::ranges::any_of(plan.outputs(), [](const Port& port) {
                     return bytes_spanned(port.spec) >= kLeastPooledBytes;
                   });
}

std::vector<Tensor> Runner::make_outputs(const Arguments& inputs) const {
  if (inputs.library == nullptr && !pools_outputs_) return plan.make_outputs(inputs.tensors);
  std::vector<Tensor> outputs;
  for (const Port& port : plan.outputs()) {
    if (port.overwrites >= 0)
      outputs.push_back(inputs.tensors.at(port.overwrites));
    else
      outputs.push_back(pools_outputs_ ? pooled_tensor(port.spec)
                                       : allocate_in(*inputs.library, *device, port.spec));
  }
  return outputs;
}

void Runner::adapt(Arguments& inputs) const {
  const std::vector<Port>& ports = plan.inputs();
  for (std::size_t i = 0; i < std::min(ports.size(), inputs.tensors.size()); ++i) {
    const TensorSpec& wanted = ports[i].spec;
    Tensor& tensor = inputs.tensors[i];
    if (tensor.dtype() != wanted.dtype || tensor.shape() != wanted.shape)
      continue;  // the plan says why not
    if (tensor.strides() != wanted.strides || tensor.spec().alignment < wanted.alignment) {
      if (std::ranges::count(plan.outputs(), static_cast<int>(i), &Port::overwrites) > 0) continue;
      if (inputs.stream) device->wait_for(*inputs.stream);
      tensor = device->backend.upload(tensor, wanted);
      inputs.has_own_memory = true;
    }
    // A new handle is packed afresh, which is right for an array that may have changed.
    if (wanted.constant && !tensor.spec().constant) {
      tensor = tensor.as_constant();
      inputs.has_own_memory = true;
    }
  }
}

void Runner::run_on_host(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
  const Workspace workspace(device->backend, plan.workspace_bytes());
  std::optional<Context> context;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    context = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!context) context.emplace(plan, ContextOptions{.workspace = workspace.tensor});
  context->set_workspace(workspace.tensor);
  plan.run(*context, inputs, outputs);
  context->synchronize();
  context->set_workspace({});
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(*context));
}

std::vector<Array> Runner::run(Arguments& inputs) {
  adapt(inputs);
  std::vector<Tensor> outputs = make_outputs(inputs);
  // A bad index is reported only by a wait, and our own memory is freed on another stream.
  const bool waits = inputs.library == nullptr || inputs.has_own_memory || takes_indices_;
  if (device->is_host) {
    run_on_host(inputs.tensors, outputs);
  } else {
    if (inputs.stream) device->backend.synchronize();
    const std::scoped_lock lock(mutex_);
    Context& context =
        by_stream_.try_emplace(inputs.stream, plan, ContextOptions{.stream = inputs.stream})
            .first->second;
    plan.run(context, inputs.tensors, outputs);
    if (waits) context.synchronize();
  }
  std::vector<Array> arrays;
  arrays.reserve(outputs.size());
  for (Tensor& output : outputs)
    arrays.push_back({std::move(output), device->is_host ? nullptr : device,
                      waits ? std::nullopt : inputs.stream});
  return arrays;
}

}  // namespace kbay::python
