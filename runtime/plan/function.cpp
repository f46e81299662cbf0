#include <kbay/backend.hpp>
#include <list>
#include <mutex>

#include "base/access.hpp"
#include "plan/captures.hpp"
#include "plan/execution.hpp"
#include "plan/faults.hpp"

namespace kbay::detail {

/// The plans of one compiled function, with pools of executions and workspaces for its callers.
/// Workspaces are shared between signatures, so memory grows with the largest plan and not with the
/// number of plans.
class PlanCache {
 public:
  PlanCache(Backend backend, Tracer tracer, PlanOptions options, NamedTensors weights)
      : backend_(std::move(backend)),
        device_(Access::data(backend_)->device),
        tracer_(std::move(tracer)),
        options_(std::move(options)),
        held_(backend_, std::move(weights)) {
    if (options_.max_cached_plans == 0) refuse("max_cached_plans has to be at least 1");
  }

  Plan plan_for(const std::vector<TensorSpec>& arguments) {
    std::vector<TensorSpec> specs(arguments.size());
    std::vector<const TensorSpec*> pointers;
    for (std::size_t i = 0; i < specs.size(); ++i)
      pointers.push_back(&(specs[i] = normalized(arguments[i])));
    return planned(*entry_for(pointers), pointers);
  }

  std::vector<Tensor> call(std::span<const Tensor> arguments) {
    std::vector<const TensorSpec*> specs;
    specs.reserve(arguments.size());
    for (const Tensor& argument : arguments) specs.push_back(&argument.spec());
    const std::shared_ptr<Entry> entry = entry_for(specs);
    const Plan plan = planned(*entry, specs);
    std::vector<Tensor> with_captured;
    if (!entry->captured.empty()) {
      with_captured.assign(arguments.begin(), arguments.end());
      with_captured.insert(with_captured.end(), entry->captured.begin(), entry->captured.end());
      arguments = with_captured;
    }
    std::vector<Tensor> outputs = plan.make_outputs(arguments);

    std::unique_ptr<Execution> execution = take(entry->idle);
    if (!execution)
      execution = std::make_unique<Execution>(Access::data(plan), device_->own_stream());
    Tensor workspace = workspace_of(plan.workspace_bytes());
    const bool may_fault = execution->plan().may_fault;
    if (may_fault) execution->use_fault_word(device_->thread_fault_word(entry->index_ranges));
    execution->use_workspace(workspace);
    execution->bind(arguments, outputs);
    execution->launch_all();
    execution->use_workspace({});
    if (may_fault && device_->is_host())
      device_->synchronize_thread([&] { return execution->take_fault_description(); });
    {
      // All calls share one stream, so the next call can reuse these while this one is still
      // pending.
      const std::scoped_lock lock(mutex_);
      entry->idle.push_back(std::move(execution));
      if (workspace) workspaces_.push_back(std::move(workspace));
    }
    return outputs;
  }

 private:
  struct Entry {
    std::string key;
    Mutex planning;
    std::optional<Plan> plan;
    std::vector<Tensor> captured;  ///< extra plan inputs, passed after the arguments
    std::string index_ranges;      ///< error text for a data fault that the device reports later
    std::vector<std::unique_ptr<Execution>> idle;
  };
  using Recency = std::list<std::shared_ptr<Entry>>;

  [[nodiscard]] std::int64_t useful_alignment(const TensorSpec& spec) const {
    const std::int64_t most = std::max(device_->info().alignment, size_of(spec.dtype));
    return spec.alignment == 0 ? most : std::min(spec.alignment, most);
  }

  std::shared_ptr<Entry> entry_for(const std::vector<const TensorSpec*>& specs) {
    std::string key;
    key.reserve(specs.size() * 64);
    const auto put = [&](std::span<const std::int64_t> numbers) {
      key.append(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
    };
    for (const TensorSpec* spec : specs) {
      const std::int64_t head[] = {static_cast<std::int64_t>(spec->dtype), std::ssize(spec->shape),
                                   useful_alignment(*spec), spec->constant ? 1 : 0,
                                   static_cast<std::int64_t>(spec->format)};
      put(head);
      put(spec->shape);
      put(spec->strides);
    }

    // Declared before the lock so that it is destroyed after it: its destructor may block.
    std::shared_ptr<Entry> evicted;
    const std::scoped_lock lock(mutex_);
    if (const auto found = entries_.find(key); found != entries_.end()) {
      recency_.splice(recency_.begin(), recency_, found->second);
      return recency_.front();
    }
    if (entries_.size() == options_.max_cached_plans) {
      evicted = std::move(recency_.back());
      entries_.erase(evicted->key);
      recency_.pop_back();
    }
    recency_.push_front(std::make_shared<Entry>());
    recency_.front()->key = std::move(key);
    entries_.emplace(recency_.front()->key, recency_.begin());
    return recency_.front();
  }

  Plan planned(Entry& entry, const std::vector<const TensorSpec*>& specs) {
    const std::scoped_lock lock(entry.planning);
    if (entry.plan) return *entry.plan;
    Graph graph;
    std::vector<Value> arguments;
    for (const TensorSpec* given : specs) {
      TensorSpec spec = *given;
      spec.alignment = useful_alignment(spec);
      arguments.push_back(graph.input(cat("argument", arguments.size()), spec));
    }
    CaptureScope scope(held_, graph, device_->info().alignment);
    const std::vector<Value> results = tracer_(arguments);
    for (std::size_t i = 0; i < results.size(); ++i) graph.output(cat("result", i), results[i]);
    Access::data(graph)->is_final = true;
    const Plan plan = backend_.plan(graph, options_);
    entry.captured = std::move(scope.tensors);
    if (!device_->is_host()) entry.index_ranges = describe_index_ranges(*Access::data(plan));
    return entry.plan.emplace(plan);
  }

  template <class T>
  T take(std::vector<T>& pool) {
    const std::scoped_lock lock(mutex_);
    if (pool.empty()) return {};
    T taken = std::move(pool.back());
    pool.pop_back();
    return taken;
  }

  Tensor workspace_of(std::int64_t bytes) {
    if (bytes == 0) return {};
    if (Tensor pooled = take(workspaces_); pooled && pooled.size() >= bytes) return pooled;
    return backend_.empty(DType::u8, {bytes});
  }

  Backend backend_;
  std::shared_ptr<Device> device_;
  Tracer tracer_;
  PlanOptions options_;
  HeldTensors held_;
  Mutex mutex_;
  std::vector<Tensor> workspaces_;
  Recency recency_;
  std::unordered_map<std::string_view, Recency::iterator> entries_;
};

FunctionBase::FunctionBase(const Backend& backend, Tracer tracer, const PlanOptions& options)
    : FunctionBase(backend, std::move(tracer), options, {}) {}

FunctionBase::FunctionBase(const Backend& backend, Tracer tracer, const PlanOptions& options,
                           NamedTensors weights)
    : cache_(std::make_shared<PlanCache>(backend, std::move(tracer), options, std::move(weights))) {
}

Plan FunctionBase::plan_for(const std::vector<TensorSpec>& arguments) const {
  return cache_->plan_for(arguments);
}

std::vector<Tensor> FunctionBase::call(std::span<const Tensor> arguments) const {
  return cache_->call(arguments);
}

void require_argument_count(std::size_t expected, std::size_t given) {
  if (expected != given) refuse("the function takes ", expected, " tensor(s), and got ", given);
}

}  // namespace kbay::detail
