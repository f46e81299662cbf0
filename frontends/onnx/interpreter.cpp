#include "interpreter.hpp"

#include "node.hpp"

namespace kbay::onnx {
namespace {

/// All that the segment at a position depends on.
std::string key_of(const Block& block, std::size_t position, const Frame& frame) {
  std::string key;
  const auto put = [&](std::span<const std::int64_t> numbers) {
    key.append(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
  };
  put({{reinterpret_cast<std::intptr_t>(&block), static_cast<std::int64_t>(position)}});
  for (const auto& [slot, given] : frame) {
    const TensorSpec spec = planned_spec(given.tensor);
    put({{slot, given.type->code, std::ssize(spec.shape), given.is_static ? 0 : spec.alignment}});
    put(spec.shape);
    if (!given.is_static) put(spec.strides);
    if (given.is_static && given.tensor.size() > 0)
      key.append(static_cast<const char*>(given.tensor.data()),
                 given.tensor.size() * size_of(spec.dtype));
  }
  return key;
}

/// Cached plans may take a quarter of the size of the weights, so that a service's memory does not
/// depend much on how many shapes it has seen.
std::int64_t cache_budget(const Program& program) {
  constexpr std::int64_t kLeast = 16 << 20;
  std::int64_t bytes = 0;
  for (const SlotInfo& slot : program.slots) {
    if (const Tensor& tensor = slot.constant.tensor)
      bytes += tensor.size() * size_of(tensor.dtype());
  }
  return std::max(bytes / 4, kLeast);
}

template <class T>
std::optional<T> take_last(std::vector<T>& pool) {
  if (pool.empty()) return std::nullopt;
  T last = std::move(pool.back());
  pool.pop_back();
  return last;
}

}  // namespace

Interpreter::Interpreter(Program read, Backend backend, ModelOptions options)
    : program(std::move(read)),
      backend_(std::move(backend)),
      options_(std::move(options)),
      weights_(backend_, options_.precision),
      cache_budget_(cache_budget(program)) {}

std::shared_ptr<Interpreter::Entry> Interpreter::entry_for(const Block& block, std::size_t position,
                                                           const Frame& frame) {
  std::string key = key_of(block, position, frame);
  Recency evicted;  // destroyed after the lock is released
  const std::scoped_lock lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) {
    recency_.splice(recency_.begin(), recency_, found->second);
    return recency_.front();
  }
  // So many plans are kept whatever their size, because one run may need them all.
  constexpr std::size_t kLeastKept = 32;
  while (entries_.size() >= options_.plan.max_cached_plans ||
         (entries_.size() >= kLeastKept && cached_bytes_ > cache_budget_)) {
    cached_bytes_ -= recency_.back()->bytes;
    entries_.erase(recency_.back()->key);
    evicted.splice(evicted.end(), recency_, std::prev(recency_.end()));
  }
  recency_.push_front(std::make_shared<Entry>());
  recency_.front()->key = std::move(key);
  entries_.emplace(recency_.front()->key, recency_.begin());
  return recency_.front();
}

void Interpreter::count_bytes(Entry& entry) {
  constexpr std::int64_t kBytesPerStep = 9 << 10;  // with its part of the traced graph
  const std::optional<Plan>& plan = entry.segment->plan;
  const std::int64_t bytes = plan ? std::ssize(plan->steps()) * kBytesPerStep : 0;
  const std::scoped_lock lock(mutex_);
  // Another thread may have evicted it while it was traced.
  const auto found = entries_.find(entry.key);
  if (found != entries_.end() && found->second->get() == &entry)
    cached_bytes_ += entry.bytes = bytes;
}

void Interpreter::run_plan(Entry& entry, std::span<const Tensor> inputs,
                           std::span<const Tensor> outputs) {
  const Plan& plan = *entry.segment->plan;
  std::unique_lock lock(mutex_);
  std::optional<Context> context = take_last(entry.idle);
  Tensor workspace = take_last(workspaces_).value_or(Tensor());
  lock.unlock();
  if (!workspace || workspace.size() < plan.workspace_bytes()) {
    workspace = {};
    workspace = backend_.empty(DType::u8, {std::max<std::int64_t>(plan.workspace_bytes(), 256)});
  }
  if (!context) context.emplace(plan, ContextOptions{.workspace = workspace});
  context->set_workspace(workspace);
  plan.run(*context, inputs, outputs);
  context->synchronize();
  context->set_workspace({});
  lock.lock();
  entry.idle.push_back(std::move(*context));
  workspaces_.push_back(std::move(workspace));
}

Frame Interpreter::run_segment(Entry& entry, const Frame& frame, Parts* parts) {
  const Segment& segment = *entry.segment;
  Frame next = segment.evaluated;
  for (const auto& [to, from] : segment.forwarded) next[to] = frame.at(from);
  if (const std::optional<Plan>& plan = segment.plan) {
    std::vector<Tensor> inputs;
    inputs.reserve(segment.inputs.size());
    for (const auto& [slot, held] : segment.inputs)
      inputs.push_back(slot != kOmitted ? frame.at(slot).tensor
                       : held           ? held
                                        : backend_.upload(Tensor::from(Shape{next_seed_++}, {})));
    const std::vector<Tensor> outputs = plan->make_outputs(inputs);
    run_plan(entry, inputs, outputs);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      next[segment.computed[i].first] = {outputs[i], segment.computed[i].second};
    const auto is_same = [&](const ModelPart& part) {
      return &part.plan.inputs() == &plan->inputs();
    };
    if (parts != nullptr && std::ranges::none_of(*parts, is_same))
      parts->push_back({*plan, std::move(inputs), segment.is_whole_model});
  }
  if (segment.needed != kOmitted) {
    TypedTensor& needed = next.at(segment.needed);
    needed = {needed.tensor.to_host(), needed.type, true};
  }
  return next;
}

TypedTensor Interpreter::tensor_in(Slot slot, const Frame& frame) const {
  if (slot == kOmitted) return {};
  const auto found = frame.find(slot);
  return found != frame.end() ? found->second : program.slots[slot].constant;
}

void Interpreter::run_host_op(const Instruction& instruction, Frame& frame, Parts* parts) {
  TypedTensors inputs;
  for (const Slot slot : instruction.inputs) inputs.push_back(tensor_in(slot, frame));
  HostCall call(instruction, std::move(inputs),
                [&](const Block& body, Frame given) { return run(body, std::move(given), parts); });
  const TypedTensors outputs = instruction.op->run_on_host(call);
  for (std::size_t i = 0; i < instruction.outputs.size(); ++i) {
    if (instruction.outputs[i] != kOmitted)
      frame[instruction.outputs[i]] = {outputs.at(i).tensor, outputs.at(i).type};
  }
}

TypedTensors Interpreter::run(const Block& block, Frame frame, Parts* parts) {
  for (std::size_t position = 0; position < block.code.size();) {
    const Instruction& instruction = block.code[position];
    std::erase_if(frame, [&](const auto& entry) { return !block.is_live(entry.first, position); });
    if (instruction.op != nullptr && instruction.op->run_on_host != nullptr) {
      within([&] { return instruction.label; }, [&] { run_host_op(instruction, frame, parts); });
      ++position;
      continue;
    }
    for (auto& [slot, given] : frame) {
      if (!given.is_static) given.tensor = backend_.upload(given.tensor);
    }
    const std::shared_ptr<Entry> entry = entry_for(block, position, frame);
    {
      const std::scoped_lock lock(entry->tracing);
      if (!entry->segment) {
        entry->segment = trace({program, backend_, options_, weights_}, block, position, frame);
        count_bytes(*entry);
      }
    }
    frame = run_segment(*entry, frame, parts);
    position = entry->segment->end;
  }
  TypedTensors outputs;
  for (const Slot slot : block.outputs) outputs.push_back(tensor_in(slot, frame));
  return outputs;
}

}  // namespace kbay::onnx
