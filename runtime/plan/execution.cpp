#include "plan/execution.hpp"

#include <mutex>

#include "base/access.hpp"
#include "base/subnormals.hpp"
#include "plan/host_lane.hpp"

namespace kbay::detail {
namespace {

bool are_same(std::span<const Tensor> tensors, const std::vector<std::uint64_t>& serials) {
  return std::equal(tensors.begin(), tensors.end(), serials.begin(), serials.end(),
                    [](const Tensor& tensor, std::uint64_t serial) {
                      return tensor && Access::data(tensor)->serial == serial;
                    });
}

/// The first few ops that take indices, since a fault does not say which it came from.
std::string index_takers(const PlanData& plan) {
  constexpr std::size_t kMostShown = 4;
  std::vector<std::string> lines;
  for (const Step& step : plan.steps) {
    const Node& node = step.region.nodes[0];
    if (node.op->indices == nullptr) continue;
    const std::optional<IndexInput> taken =
        node.op->indices(step.region.input_shapes(node), node.attributes);
    if (!taken) continue;
    std::string line = cat("\n  ", step.region.describe(0), " takes 0 to ", taken->limit - 1);
    if (lines.size() < kMostShown && std::ranges::count(lines, line) == 0)
      lines.push_back(std::move(line));
  }
  return join(lines, "");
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
    input_serials_[i] = Access::data(inputs[i])->serial;
    bases_[i] = Access::data(inputs[i])->buffer;
  }
  for (std::size_t i = 0; i < packed_.size(); ++i) {
    const TensorData& input = *Access::data(inputs[plan_->packs[i].input]);
    if (packed_[i].identity != input.packed.get() || packed_[i].offset != input.buffer.offset)
      find_packed(i, input);
  }
}

void Execution::find_packed(std::size_t index, const TensorData& input) {
  const Pack& pack = plan_->packs[index];
  const std::scoped_lock lock(input.packed->mutex);
  Device::Handle& form = input.packed->forms[cat(pack.key, "+", input.buffer.offset)];
  if (!form && input.only_packed) refuse_unpacked(plan_->inputs[pack.input]);
  if (!form) form = make_packed(pack);
  packed_[index] = {input.packed, input.packed.get(), input.buffer.offset, form.get()};
}

// Complete on return, because any stream may use the result.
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
    turn = Job::take_turn();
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
  for (const Step& step : plan_->steps) launch(step, stream, buffers_);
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
  try {
    if (own_fault_) device_.raise_fault(own_fault_.get(), stream_);
  } catch (const Error& error) {
    fail(error.code(), error.what(),
         error.code() == ErrorCode::data_fault ? index_takers(*plan_) : "");
  }
}

}  // namespace kbay::detail
