#include "train/step.hpp"

#include "base/access.hpp"
#include "base/layout.hpp"
#include "train/scale_rule.hpp"
#include "train/shard.hpp"

namespace kbay::detail {
namespace {

class StepBuilder {
 public:
  StepBuilder(const TrainerConfig& recipe, const NamedValues& state, bool updates)
      : recipe_(recipe),
        options_(recipe.options),
        partition_(recipe.partition),
        state_(state),
        updates_(updates),
        unscaling_(1 / (at(state::kScale) * static_cast<double>(options_.accumulation_steps))),
        is_first_(at(state::kPending) == 0),
        gradients_(partition_.weights.size()) {}

  Value write(const Values& batch) {
    if (options_.sharding) {
      const ShardedPasses passes =
          write_sharded(recipe_, state_, batch, std::bind_front(&StepBuilder::send, this));
      receive();
      return finish(passes.result, passes.updated_buffers);
    }
    Passes passes(recipe_, state_);
    passes.forward(batch);
    passes.backward();
    for (int i = 0; i < std::ssize(gradients_); ++i) keep(i, accumulated(i, passes.gradients[i]));
    return finish(passes.result, passes.updated_buffers);
  }

 private:
  /// A pending reduction of a flat's gradients across ranks.
  struct Transfer {
    const FlatParameter* flat;
    Value sum;
    std::vector<int> members;
  };

  [[nodiscard]] const Value& at(const std::string& name) const { return state_.at(name); }

  static Value store(const Value& state, const Value& value, const Value& finite) {
    return overwrite(state, where(finite, cast(value, state.dtype()), state));
  }

  // With offload, gradients are stored in their accumulation buffers even without accumulation.
  Value accumulated(int index, const Value& gradient) {
    const auto sum = state_.find(state::kAccumulated + partition_.weights[index].name);
    if (sum == state_.end() || !is_tensor(gradient)) return gradient;
    const Value own = widened(barrier(gradient));
    return overwrite(sum->second, options_.accumulation_steps == 1
                                      ? own
                                      : where(is_first_, own, own + sum->second));
  }

  /// Records a gradient and its share of the global norm. It is replicated on `copies` ranks.
  void keep(int index, const Value& gradient, int copies = 1) {
    if (!is_tensor(gradient) || element_count(gradient.shape()) == 0) return;
    gradients_[index] = gradient;
    const Value squares = sum(pow(cast(barrier(gradient), DType::f32) * unscaling_, 2));
    squares_.push_back(copies > 1 ? squares / copies : squares);
  }

  void send(const FlatParameter& flat, Values gradients) {
    const bool is_local = partition_.ranks == 1 || recipe_.accumulates_locally(flat);
    std::vector<int> members = flat.members;
    std::erase_if(members, [&](int member) { return !is_tensor(gradients[member]); });
    for (const int member : members) {
      if (is_local) gradients[member] = accumulated(member, gradients[member]);
    }
    if (partition_.ranks == 1 || (is_local && !updates_)) {
      for (const int member : members) keep(member, gradients[member]);
      return;
    }
    // The previous reduction has overlapped with this flat's backward pass. Completing it here
    // frees its unsharded gradients.
    receive();
    const Value part = partition_.reduce(flat, gradients, flat.reduction_type);
    transfer_ = {&flat, flat.is_sharded ? part : all_gather({part}, partition_.ranks), members};
  }

  void receive() {
    if (!transfer_) return;
    const auto [flat, sum, members] = *std::exchange(transfer_, std::nullopt);
    for (const int member : members) {
      const Weight& weight = partition_.weights[member];
      const Value own =
          flat->is_sharded ? partition_.piece_in(sum, weight) : Partition::whole_in(sum, weight);
      keep(member, recipe_.accumulates_locally(*flat) ? own : accumulated(member, own),
           flat->is_sharded ? 1 : partition_.ranks);
    }
  }

  /// Replaces each f32 value by its mean over the ranks, with the same bits on all of them.
  void average(const std::vector<Value*>& values) const {
    Values parts;
    for (const Value* value : values) parts.push_back(*value);
    const Value means =
        mean(reshape(all_gather(parts, partition_.ranks), {partition_.ranks, -1}), {0});
    std::int64_t start = 0;
    for (Value* value : values) {
      const std::int64_t count = element_count(value->shape());
      *value = reshape(slice(means, 0, start, start + count), value->shape());
      start += count;
    }
  }

  Value finish(Value loss, Values buffers) {
    Value squares = squares_.empty() ? zeros_like(loss, {}) : total_of(squares_);
    if (partition_.ranks > 1) {
      std::vector<Value*> shared{&loss, &squares};
      for (Value& buffer : buffers) {
        if (is_tensor(buffer)) shared.push_back(&buffer);
      }
      average(shared);
      squares = squares * partition_.ranks;
    }
    const Value norm = sqrt(squares);
    const Value finite = isfinite(norm);
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (is_tensor(buffers[i]))
        store(at(state::kWeight + partition_.weights[i].name), buffers[i], finite);
    }
    overwrite(at(state::kSteps), at(state::kSteps) + 1);
    if (options_.accumulation_steps > 1)
      overwrite(at(state::kPending), updates_ ? Value(0) : at(state::kPending) + 1);

    const Value& scale = at(state::kScale);
    ScaleState scaler{scale, at(state::kCleanSteps), at(state::kAtFloor)};
    if (updates_) {
      const std::optional<double> most = options_.max_gradient_norm;
      update(most ? unscaling_ * clip_factor(norm, *most) : unscaling_, finite);
      scaler = advance(scaler, finite, *options_.loss_scaling);
    }
    Values metrics;  // in the order of Metric
    for (const Value& metric : {loss, scale, finite, norm, scaler.overflows_at_floor})
      metrics.push_back(reshape(cast(metric, DType::f32), {1}));
    return concat(metrics);
  }

  // Each weight's ops are added consecutively, after the shared terms, so that they fuse into one
  // step.
  void update(const Value& factor, const Value& finite) {
    const Value count = at(state::kUpdates) + 1;
    store(at(state::kUpdates), count, finite);
    const Optimizer::Rule rule = recipe_.optimizer->rule(at(state::kRate), cast(count, DType::f32));
    for (std::size_t i = 0; i < gradients_.size(); ++i) {
      if (!is_tensor(gradients_[i])) continue;
      const std::string& name = partition_.weights[i].name;
      const std::vector<std::string> kept = recipe_.optimizer_state(partition_.weights[i]);
      const Value& master = at(state::kWeight + name);
      Optimizer::Slot slot{name, master, widened(barrier(gradients_[i])) * factor};
      for (const std::string& part : kept) slot.state.push_back(at(part));
      rule(slot);
      if (slot.state.size() != kept.size())
        refuse("the optimizer changed the length of a slot's state");
      for (std::size_t part = 0; part < kept.size(); ++part)
        store(at(kept[part]), slot.state[part], finite);
      const Value weight = store(master, slot.weight, finite);
      if (state_.contains(state::kLow + name))
        overwrite(at(state::kLow + name), cast(weight, options_.precision));
    }
  }

  const TrainerConfig& recipe_;
  const TrainerOptions& options_;
  const Partition& partition_;
  const NamedValues& state_;
  bool updates_;
  Value unscaling_;
  Value is_first_;
  Values gradients_;  // still loss-scaled; this rank's shard for each weight
  Values squares_;
  std::optional<Transfer> transfer_;
};

}  // namespace

Value write_step(const TrainerConfig& recipe, const NamedValues& state, const Values& batch,
                 bool updates) {
  return StepBuilder(recipe, state, updates).write(batch);
}

Value write_prediction(const TrainerConfig& recipe, const NamedValues& state,
                       const Values& inputs) {
  if (recipe.options.sharding) return write_sharded(recipe, state, inputs, {}).result;
  Passes passes(recipe, state);
  passes.predict(inputs);
  return passes.result;
}

}  // namespace kbay::detail
