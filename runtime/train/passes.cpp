#include "train/passes.hpp"

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/autocast.hpp"

namespace kbay::detail {

nn::Trace Passes::trace(const nn::TraceOptions& options) const {
  Values masters;
  for (const Weight& weight : recipe_.partition.weights)
    masters.push_back(cast(state_.at(state::kWeight + weight.name), DType::f32));
  nn::Trace made(*recipe_.model, masters, options);
  Access::data(made)->precisions = recipe_.partition.precisions;
  return made;
}

void Passes::predict(const Values& inputs) {
  nn::Trace pass = trace({.training = false});
  result = in_precision({(*recipe_.model)(pass, inputs)})[0];
}

void Passes::forward(Values batch) {
  Value seed = random_bits(state_.at(state::kSeed), state_.at(state::kSteps));
  if (const int rank = recipe_.partition.rank; rank > 0) seed = random_bits(seed, -rank);
  nn::Trace pass = trace({.seed = seed});
  const std::vector<Weight>& weights = recipe_.partition.weights;
  std::vector<ValueId> before;
  for (const Weight& weight : weights) before.push_back(Access::id(pass[weight.parameter]));

  Values results{loss_of(pass, std::move(batch))};
  std::vector<std::size_t> changed;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (Access::id(pass[weights[i].parameter]) == before[i]) continue;
    results.push_back(pass[weights[i].parameter]);
    changed.push_back(i);
  }
  results = in_precision(results);
  result = results[0];
  updated_buffers.resize(weights.size());
  for (std::size_t i = 0; i < changed.size(); ++i) updated_buffers[changed[i]] = results[i + 1];
}

void Passes::backward() {
  const std::vector<Weight>& weights = recipe_.partition.weights;
  Values sources;
  std::vector<std::size_t> owners;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    for (const char* kind : {state::kLow, state::kWeight}) {
      if (!weights[i].trainable || !state_.contains(kind + weights[i].name)) continue;
      sources.push_back(state_.at(kind + weights[i].name));
      owners.push_back(i);
    }
  }
  // Divide by the number of ranks before the reduction, so that the sum cannot overflow.
  const Value& scale = state_.at(state::kScale);
  const int ranks = recipe_.partition.ranks;
  const Values found = pull_back({result}, {ranks > 1 ? scale / ranks : scale}, sources);
  if (std::ranges::none_of(found, is_tensor))
    refuse("the loss depends on no parameter that is being trained");

  gradients.resize(weights.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (!is_tensor(found[i])) continue;
    Value& total = gradients[owners[i]];
    total = is_tensor(total) ? total_of({widened(total), found[i]}) : found[i];
  }
}

Value Passes::loss_of(nn::Trace& trace, Values batch) const {
  Value target;
  if (recipe_.loss) {
    if (batch.empty()) refuse("a batch has to end with the targets of the loss, and is empty");
    target = batch.back();
    batch.pop_back();
  }
  Value loss = (*recipe_.model)(trace, batch);
  if (recipe_.loss) loss = recipe_.loss(loss, target);
  if (!is_tensor(loss) || !is_float(loss.dtype()) || element_count(loss.shape()) != 1)
    refuse("the loss has to be a tensor of one float, and is ", loss.dtype(), loss.shape());
  return reshape(cast(loss, DType::f32), {});
}

Values Passes::in_precision(const Values& results) {
  const Partition& partition = recipe_.partition;
  if (std::ranges::none_of(partition.precisions,
                           [](const auto& entry) { return is_half(entry.second); }))
    return results;
  std::map<ValueId, std::string> names;
  for (const Weight& weight : partition.weights)
    names[Access::id(state_.at(state::kWeight + weight.name))] = weight.name;
  return autocast(results, recipe_.options.precision, [&](const Value& input, DType low) {
    if (const auto name = names.find(Access::id(input)); name != names.end()) {
      lowered.insert(name->second);
      const auto copy = state_.find(state::kLow + name->second);
      if (copy != state_.end() && copy->second.dtype() == low) return copy->second;
    }
    return cast(input, low);
  });
}

}  // namespace kbay::detail
