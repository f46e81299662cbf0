#include "train/state.hpp"

#include "base/access.hpp"
#include "base/message.hpp"
#include "tensor/tensor_data.hpp"

namespace kbay::detail {
namespace {

Tensor zeros(const Shape& shape) {
  return Tensor::from<float>({0}, {}).view(shape, Strides(shape.size(), 0));
}

}  // namespace

TrainerState::TrainerState(Backend backend, const TrainerConfig& recipe)
    : backend_(std::move(backend)), recipe_(recipe), uploader_(backend_) {
  const Partition& partition = recipe.partition;
  if (partition.ranks > 1) job_ = Access::data(backend_)->job;
  const auto add_numbers = [&](DType type, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      add(name, {.held = {}, .whole = {type}}, type);
      set(name, 0.0F);
    }
  };
  add_numbers(DType::i64, {state::kSeed, state::kSteps, state::kUpdates, state::kPending});
  add_numbers(DType::i32, {state::kCleanSteps, state::kAtFloor});
  add_numbers(DType::f32, {state::kScale, state::kRate});

  const bool offloads = recipe.options.sharding && recipe.options.sharding->offload &&
                        !Access::data(backend_)->device->is_host();
  for (const Weight& weight : partition.weights) {
    Entry entry{{},
                {DType::f32, weight.parameter.shape()},
                partition.is_sharded(weight) ? Spread::pieces : Spread::copies,
                &weight};
    add(state::kWeight + weight.name, entry, weight.type);
    if (!weight.trainable) continue;
    const auto add_zeros = [&](const std::string& name) {
      ++entry.kind;
      add(name, entry, DType::f32);
      uploader_.fill(entries_.at(name).held, zeros(entries_.at(name).held.shape()));
    };
    for (const std::string& name : recipe.optimizer_state(weight)) add_zeros(name);
    if (recipe.accumulates_locally(partition.flats[weight.flat])) entry.spread = Spread::terms;
    if (recipe.options.accumulation_steps > 1 || offloads)
      add_zeros(state::kAccumulated + weight.name);
  }
}

void TrainerState::add(const std::string& name, Entry entry, DType held_type) {
  const std::shared_ptr<Device>& device = Access::data(backend_)->device;
  const bool on_host = recipe_.options.sharding && recipe_.options.sharding->offload &&
                       entry.weight != nullptr && !entry.weight->is_buffer();
  const Shape shape =
      entry.spread == Spread::pieces ? Shape{entry.weight->own.count} : entry.whole.shape;
  const Device::Handle memory =
      device->allocate(element_count(shape) * size_of(held_type), on_host);
  entry.held = make_tensor(device, {memory.get(), 0}, {held_type, shape}, memory);
  entries_.emplace(name, std::move(entry));
}

void TrainerState::add_low_copy(const std::string& weight) {
  const Entry& master = entries_.at(state::kWeight + weight);
  add(state::kLow + weight, master, recipe_.options.precision);
  uploader_.fill(entries_.at(state::kLow + weight).held, master.held);
}

ShardRange TrainerState::wanted_of(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  if (entry.spread == Spread::pieces) return entry.weight->own;
  return {0,
          entry.spread == Spread::terms && job_->rank() > 0 ? 0 : element_count(entry.whole.shape)};
}

void TrainerState::set_wanted(const std::string& name, const Tensor& values) {
  const Entry& entry = entries_.at(name);
  uploader_.fill(entry.held, values.size() == 0 ? zeros(entry.held.shape()) : values);
  if (!name.starts_with(state::kWeight)) return;
  if (const auto low = entries_.find(state::kLow + entry.weight->name); low != entries_.end())
    uploader_.fill(low->second.held, values);
}

void TrainerState::set(const std::string& name, const Tensor& whole) {
  const auto [first, count] = wanted_of(name);
  const bool is_ready = whole.on_host() && is_dense(whole.shape(), whole.strides());
  set_wanted(name, (is_ready ? whole : whole.to_host()).view({count}, {}, first));
}

std::vector<Tensor> TrainerState::gather_flat(const std::vector<std::string>& names) const {
  const Partition& partition = recipe_.partition;
  const Entry& first = entries_.at(names[0]);
  std::vector<Tensor> held;
  for (const std::string& name : names) held.push_back(entries_.at(name).held);
  const Tensor whole = backend_.compile([&](const std::vector<Value>& inputs) {
    const FlatParameter& flat = partition.flats[first.weight->flat];
    std::vector<Value> values(partition.weights.size());
    for (std::size_t i = 0; i < names.size(); ++i)
      values[entries_.at(names[i]).weight - partition.weights.data()] = inputs[i];
    return first.spread == Spread::pieces
               ? partition.gather(flat, values, DType::f32)
               : all_gather({partition.reduce(flat, values, DType::f32)}, partition.ranks);
  })(held);

  std::vector<Tensor> views;
  for (const std::string& name : names) {
    const Entry& entry = entries_.at(name);
    views.push_back(whole.view(entry.whole.shape, {}, entry.weight->offset));
  }
  return views;
}

void TrainerState::gather(const Filter& is_wanted,
                          const std::function<void(const std::string&, const Tensor&)>& use) const {
  std::map<std::pair<int, int>, std::vector<std::string>> groups;
  for (const auto& [name, entry] : entries_) {
    if (!is_wanted(name)) continue;
    if (entry.spread == Spread::copies) {
      use(name, backend_.upload(entry.held.to_host(entry.whole.dtype)));
    } else {
      groups[{entry.weight->flat, entry.kind}].push_back(name);
    }
  }
  for (const auto& [key, names] : groups) {
    const std::vector<Tensor> wholes = gather_flat(names);
    for (std::size_t i = 0; i < names.size(); ++i) use(names[i], wholes[i]);
  }
}

}  // namespace kbay::detail
