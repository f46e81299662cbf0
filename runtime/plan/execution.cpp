#include "plan/execution.hpp"

#include <mutex>

#include "base/access.hpp"
#include "base/subnormals.hpp"
#include "plan/derived.hpp"
#include "plan/faults.hpp"
#include "plan/host_lane.hpp"

namespace kbay::detail {
namespace {

bool are_same(std::span<const Tensor> tensors, const std::vector<std::uint64_t>& serials) {
  return std::equal(tensors.begin(), tensors.end(), serials.begin(), serials.end(),
                    [](const Tensor& tensor, std::uint64_t serial) {
                      return tensor && Access::data(tensor)->serial == serial;
                    });
}

}  // namespace

Execution::Execution(std::shared_ptr<const PlanData> plan, kbay_stream stream)
    : plan_(std::move(plan)),
      device_(*plan_->device),
      stream_(stream),
      checker_(*plan_),
      bases_(plan_->storages.size()),
      output_storages_(plan_->outputs.size(), kNone),
      packed_(plan_->packs.size()),
      derived_from_(plan_->derived.size()),
      held_inputs_(plan_->inputs.size()),
      input_serials_(plan_->inputs.size()),
      output_serials_(plan_->outputs.size()),
      replayer_(device_) {
  for (std::size_t id = 0; id < bases_.size(); ++id) {
    const Storage& storage = plan_->storages[id];
    if (storage.kind == Storage::Kind::output)
      output_storages_[storage.index] = static_cast<StorageId>(id);
    if (storage.kind == Storage::Kind::literal) {
      bases_[id] = {plan_->literals.get(), storage.index * std::int64_t{sizeof(std::uint64_t)}};
    }
  }
  for (const Step& step : plan_->steps)
    buffers_.resize(std::max(buffers_.size(), step.operands.size()));
  if (plan_->lanes == 1 || device_.is_host()) return;
  for (int lane = 1; lane < plan_->lanes; ++lane) side_streams_.push_back(device_.create_stream());
  for (int event = 0; event <= plan_->events; ++event) events_.push_back(device_.create_event());
}

Execution::~Execution() {
  try {
    device_.synchronize(stream_);
  } catch (const Error& error) {
    device_.report_on_release(error);
  }
}

void Execution::use_workspace(Tensor workspace) {
  kbay_buffer start{};
  if (workspace) {
    checker_.check_workspace(workspace);
    start = data_of(workspace).buffer;
  }
  workspace_ = std::move(workspace);
  bound_ = false;
  for (std::size_t id = 0; id < bases_.size(); ++id) {
    if (plan_->storages[id].kind == Storage::Kind::temporary) {
      bases_[id] = {start.handle, start.offset + plan_->workspace_offsets[id]};
    }
  }
}

void Execution::create_fault_word() {
  own_fault_ = device_.create_fault_word();
  fault_ = own_fault_.get();
}

void Execution::prepare(std::span<const Tensor> inputs) {
  checker_.check_inputs(inputs);
  bind_inputs(inputs);
}

void Execution::pack(std::size_t index, const Tensor& input) {
  checker_.check_input(index, input);
  bound_ = false;
  bases_[index] = Access::data(input)->buffer;
  for (std::size_t i = 0; i < packed_.size(); ++i) {
    if (std::cmp_equal(plan_->packs[i].input, index)) find_packed(i, *Access::data(input));
  }
}

void Execution::bind(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  if (bound_ && are_same(inputs, input_serials_) && are_same(outputs, output_serials_)) return;
  checker_.check(inputs, outputs, workspace_);
  bind_inputs(inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    output_serials_[i] = Access::data(outputs[i])->serial;
    if (output_storages_[i] != kNone)
      bases_[output_storages_[i]] = Access::data(outputs[i])->buffer;
  }
  bound_ = true;
}

void Execution::bind_inputs(std::span<const Tensor> inputs) {
  bound_ = false;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorData& input = *Access::data(inputs[i]);
    if (input_serials_[i] != input.serial && (plan_->read_unpacked[i] || keeps_derived_values_))
      held_inputs_[i] = input.hold();
    input_serials_[i] = input.serial;
    bases_[i] = input.buffer;
  }
  for (const int pack : plan_->packing_order) {
    if (plan_->packs[pack].input >= std::ssize(inputs)) continue;
    const TensorData& input = *Access::data(inputs[plan_->packs[pack].input]);
    if (!packed_[pack].original.is(input)) find_packed(pack, input);
  }
  for (std::size_t i = 0; i < derived_from_.size(); ++i) {
    const auto is_same = [&](const ConstantId& id, int source) {
      return id.is(*Access::data(inputs[source]));
    };
    if (!std::ranges::equal(derived_from_[i], plan_->derived[i].sources, is_same))
      derive(i, inputs);
  }
}

void Execution::derive(std::size_t index, std::span<const Tensor> inputs) {
  const DerivedInput& derived = plan_->derived[index];
  const std::size_t place = plan_->inputs.size() + index;
  for (const int source : derived.sources) checker_.check_input(source, inputs[source]);
  bound_ = false;
  derived_from_[index].clear();

  const std::shared_ptr<DerivedConstant> entry = find_derived(derived, inputs);
  const std::scoped_lock lock(entry->mutex);
  const auto require_value = [&] {
    if (!entry->value)
      entry->value = with_packed_forms(compute_derived(*plan_, derived, inputs), entry->packed);
    bases_[place] = data_of(entry->value).buffer;
  };
  entry->keeps_value = entry->keeps_value || keeps_derived_values_ || plan_->read_unpacked[place];
  if (entry->keeps_value) require_value();
  for (const int pack : derived.packs) {
    // The entry's mutex, held here, also guards its packed forms.
    if (!entry->packed->forms[form_key(pack, 0)]) {
      require_value();
      find_packed(pack, data_of(entry->value));
    }
    packed_[pack].handle = entry->packed->forms[form_key(pack, 0)].get();
  }
  if (!entry->keeps_value) entry->value = {};
  for (const int source : derived.sources)
    derived_from_[index].push_back(ConstantId::of(*Access::data(inputs[source])));
}

std::string Execution::form_key(std::size_t pack, std::int64_t offset) const {
  return cat(plan_->packs[pack].key, "+", offset);
}

void Execution::find_packed(std::size_t index, const TensorData& input) {
  const Pack& pack = plan_->packs[index];
  const std::scoped_lock lock(input.packed->mutex);
  Device::Handle& form = input.packed->forms[form_key(index, input.buffer.offset)];
  if (!form) {
    if (input.only_packed) refuse_unpacked(plan_->inputs[pack.input]);
    const auto held = input.hold();
    form = make_packed(pack);
    input.evict_mapping();
  }
  packed_[index] = {ConstantId::of(input), form.get()};
}

// Synchronizes before returning, because any stream may use the result.
Device::Handle Execution::make_packed(const Pack& pack) {
  const Step& step = plan_->steps[pack.step];
  const Kernel& kernel = *step.kernel;
  Device::Handle form = device_.allocate(pack.bytes);
  if (stream_ != device_.own_stream()) device_.synchronize(device_.own_stream());
  const Device::Scope scope(device_);
  PluginError error;
  error.check(kernel.table.pack(kernel.handle, pack.tensor, locate(step.operands[pack.tensor]),
                                {form.get(), 0}, stream_, error.get()),
              kernel.name);
  device_.synchronize(stream_);
  return form;
}

void Execution::launch(const Step& step, kbay_stream stream, std::span<kbay_buffer> buffers) const {
  for (std::size_t i = 0; i < step.operands.size(); ++i) {
    const Operand& operand = step.operands[i];
    if (operand.pack != kNone) {
      buffers[i] = {packed_[operand.pack].handle, 0};
    } else {
      buffers[i] = operand.storage == kNone ? kbay_buffer{} : locate(operand);
    }
  }
  const kbay_run run{sizeof run,
                     buffers.data(),
                     step.scratch == kNone ? kbay_buffer{} : bases_[step.scratch],
                     {fault_, 0},
                     stream};
  const Kernel& kernel = *step.kernel;
  std::optional<SubnormalMode> mode;
  if (plan_->options.flush_subnormals) mode.emplace(SubnormalMode::kFlushAll);
  PluginError error;
  error.check(kernel.table.run(kernel.handle, &run, error.get()), kernel.name);
}

void Execution::launch_all() {
  std::unique_lock<std::mutex> turn;
  if (!plan_->collectives.empty()) {
    turn = Job::lock_collectives();
    plan_->backend->job->agree(plan_->collectives);
  }
  const Device::Scope scope(device_);
  try {
    if (!plan_->replays) return launch_steps(stream_);
    addresses_.assign(bases_.begin(), bases_.end());
    for (const PackedForm& form : packed_) addresses_.push_back({form.handle, 0});
    addresses_.push_back({fault_, 0});
    replayer_.run(addresses_, stream_, [this](kbay_stream stream) { launch_steps(stream); });
  } catch (const Error&) {
    for (const Device::Handle& side : side_streams_) device_.synchronize(side.get());
    throw;
  }
}

void Execution::launch_steps(kbay_stream stream) {
  if (plan_->lanes > 1) return device_.is_host() ? run_on_threads() : launch_on_lanes(stream);
  for (const Step& step : plan_->steps) {
    launch(step, stream, buffers_);
    if (step.may_fault && device_.is_host() && faulty_step_ == nullptr &&
        *static_cast<const std::int32_t*>(fault_) != KBAY_FAULT_NONE)
      faulty_step_ = &step;
  }
}

void Execution::run_on_threads() {
  std::vector<HostLane> lanes(plan_->lanes - 1);
  std::vector<std::pair<HostLane*, std::size_t>> tickets(plan_->events);
  const auto wait_for = [&](const std::vector<int>& events) {
    for (const int event : events) tickets[event].first->wait(tickets[event].second);
  };
  for (const Step& step : plan_->steps) {
    wait_for(step.waits);
    if (step.info.lane == 0) {
      launch(step);
      continue;
    }
    HostLane& lane = lanes[step.info.lane - 1];
    const std::size_t ticket = lane.push([this, &step, mode = SubnormalMode::current()] {
      const SubnormalMode same(mode);
      const Device::Scope scope(device_);
      std::vector<kbay_buffer> buffers(step.operands.size());
      launch(step, stream_, buffers);
    });
    if (step.event != kNone) tickets[step.event] = {&lane, ticket};
  }
  wait_for(plan_->final_waits);
}

void Execution::launch_on_lanes(kbay_stream main) {
  for (const Step& step : plan_->steps) {
    for (const int event : step.waits) device_.wait(main, events_[event]);
    kbay_stream stream = main;
    if (step.info.lane != 0) {
      stream = side_streams_[step.info.lane - 1].get();
      device_.record(events_.back(), main);
      device_.wait(stream, events_.back());
    }
    launch(step, stream, buffers_);
    if (step.event != kNone) device_.record(events_[step.event], stream);
  }
  for (const int event : plan_->final_waits) device_.wait(main, events_[event]);
}

void Execution::synchronize() {
  device_.synchronize(stream_);
  if (own_fault_)
    device_.raise_fault(own_fault_.get(), stream_, [&] { return take_fault_description(); });
}

std::string Execution::take_fault_description() {
  const Step* const step = std::exchange(faulty_step_, nullptr);
  const std::string own = step == nullptr ? "" : describe_index_range(*plan_, *step);
  return own.empty() ? describe_index_ranges(*plan_) : own;
}

}  // namespace kbay::detail
