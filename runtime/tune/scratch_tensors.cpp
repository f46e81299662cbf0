#include "tune/scratch_tensors.hpp"

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "plan/execution.hpp"

namespace kbay::detail {
namespace {

Tensor random_inputs(RandomInputs kind, const Port& port, std::uint64_t seed) {
  // Prime, so that the repetition does not align with rows.
  constexpr std::int64_t kPeriod = 262'147;
  const TensorSpec& spec = port.spec;
  const std::int64_t count = std::min(
      kPeriod, extent_of(spec.dtype, spec.shape, spec.strides).bytes() / size_of(spec.dtype));
  Tensor normal = Tensor::random(spec.dtype, {count}, seed, port.index_limit);
  if (kind == RandomInputs::normal || !is_float(spec.dtype)) return normal;
  constexpr double kSpecials[] = {NAN, HUGE_VAL, -HUGE_VAL};
  std::vector<double> values = normal.to_vector<double>();
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (kind == RandomInputs::positive)
      values[i] = std::ldexp(std::abs(values[i]), i % 13 == 1 ? 5 : -static_cast<int>(i % 5));
    if (kind == RandomInputs::special && i % 61 < 3) values[i] = kSpecials[i % 61];
  }
  return Tensor::from(values, {count}).to_host(spec.dtype);
}

bool is_poison(const Device& device, kbay_buffer start, std::int64_t bytes) {
  std::vector<char> copy(bytes);
  device.download(copy.data(), start, bytes, device.own_stream());
  return std::ranges::count(copy, kPoison) == bytes;
}

}  // namespace

ScratchTensors::ScratchTensors(const Region& raced, const Standalone& alone, const PlanData& plan)
    : region(raced), host_inputs(region.tensors.size()), alone_(alone) {
  const auto backend = Access::make<Backend>(plan.backend);
  for (const Port& port : plan.inputs) {
    const int id = alone.inputs[inputs.size()];
    const GuardedTensor& input = inputs_.emplace_back(backend, port.spec);
    inputs.push_back(input.tensor);
    const TensorSpec& whole = region.tensors[id].spec;
    host_inputs[id] = input.original().view(whole.shape, whole.strides);
  }
  for (const Port& port : plan.outputs)
    outputs.push_back(outputs_.emplace_back(backend, port.spec).tensor);
}

void ScratchTensors::fill(RandomInputs kind) {
  const std::vector<Port> ports = alone_.graph.inputs();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    inputs_[i].tile(random_inputs(kind, ports[i], i));
    inputs[i] = inputs_[i].tensor;
  }
}

// Each temporary gets its own memory, with guard bytes on both sides.
void ScratchTensors::run_with_guarded_workspace(const PlanData& plan) const {
  const auto spread = std::make_shared<PlanData>(plan);
  std::vector<std::pair<std::int64_t, std::int64_t>> guards{{-kGuardBytes, 0}};
  for (std::size_t id = 0; id < plan.storages.size(); ++id) {
    if (plan.storages[id].kind != Storage::Kind::temporary) continue;
    const std::int64_t end =
        (spread->workspace_offsets[id] = guards.back().second) + plan.storages[id].bytes;
    guards.emplace_back(end, round_up(end + kGuardBytes, kMaxAlignment));
  }
  spread->workspace_bytes = guards.back().second;
  const GuardedTensor workspace(Access::make<Backend>(plan.backend),
                                {DType::u8, {spread->workspace_bytes}});
  workspace.restore();

  Execution execution(spread, plan.device->own_stream());
  execution.use_workspace(workspace.tensor);
  if (plan.may_fault) execution.create_fault_word();
  execution.bind(inputs, outputs);
  execution.launch_all();
  execution.synchronize();
  const kbay_buffer start = data_of(workspace.tensor).buffer;
  for (const auto& [begin, end] : guards) {
    if (!is_poison(*plan.device, {start.handle, start.offset + begin}, end - begin))
      fail(ErrorCode::plugin, "it writes outside its workspace, or outside an intermediate result");
  }
}

HostTensors ScratchTensors::run_guarded(const PlanData& plan) const try {
  for (const GuardedTensor& output : outputs_) output.restore();
  run_with_guarded_workspace(plan);
  if (!std::ranges::all_of(inputs_, &GuardedTensor::is_untouched))
    fail(ErrorCode::plugin, "it writes to an input, or beside one");
  HostTensors results(host_inputs.size());
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (!outputs_[i].guards_intact()) fail(ErrorCode::plugin, "it writes outside an output");
    results[alone_.outputs[i]] = outputs_[i].tensor.to_host();
  }
  return results;
} catch (const Error&) {
  for (const GuardedTensor& input : inputs_) input.restore();
  throw;
}

}  // namespace kbay::detail
