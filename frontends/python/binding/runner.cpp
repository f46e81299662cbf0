#include "runner.hpp"

namespace kbay::python {
namespace {

/// Host workspaces are shared by all plans, so that memory grows with the largest plan and not with
/// the number of shapes.
class Workspace {
 public:
  Workspace(const Backend& backend, std::int64_t bytes) {
    if (bytes == 0) return;
    if (const std::scoped_lock lock(pool().mutex); !pool().idle.empty()) {
      tensor = std::move(pool().idle.back());
      pool().idle.pop_back();
    }
    if (tensor && tensor.size() >= bytes) return;
    tensor = {};
    tensor = backend.empty(DType::u8, {bytes});
  }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() {
    if (!tensor) return;
    const std::scoped_lock lock(pool().mutex);
    pool().idle.push_back(std::move(tensor));
  }

  Tensor tensor;

 private:
  struct Pool {
    std::mutex mutex;
    std::vector<Tensor> idle;
  };
  static Pool& pool() {
    static auto* const only = new Pool;  // a thread may still run while Python exits
    return *only;
  }
};

}  // namespace

Runner::Runner(DevicePointer on, Plan made) : device(std::move(on)), plan(std::move(made)) {
  for (const StepInfo& step : plan.steps()) {
    for (const std::string& op : step.ops)
      takes_indices_ =
          takes_indices_ || op.starts_with("index_") || op.starts_with("cross_entropy");
  }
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
  std::vector<Tensor> outputs;
  if (inputs.library == nullptr) {
    outputs = plan.make_outputs(inputs.tensors);
  } else {
    for (const Port& port : plan.outputs())
      outputs.push_back(port.overwrites >= 0 ? inputs.tensors.at(port.overwrites)
                                             : allocate_in(*inputs.library, *device, port.spec));
  }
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
