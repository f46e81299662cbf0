#include "train/shard.hpp"

#include <numeric>

#include "base/access.hpp"

namespace kbay::detail {
namespace {

/// Plans keep the order in which nodes are added, and a buffer lives until its last reader. So the
/// order in which this emits nodes determines both the communication schedule and the peak memory.
class Sharder {
 public:
  Sharder(const TrainerConfig& recipe, const NamedValues& state)
      : recipe_(recipe),
        partition_(recipe.partition),
        options_(*recipe.options.sharding),
        state_(state),
        graph_(Access::graph(state.begin()->second)),
        gathered_(partition_.flats.size()),
        views_(partition_.flats.size()) {}

  ShardedPasses write(const Values& batch, const GradientSink& sink) {
    const NamedValues whole = declare_state();
    Values inputs;
    for (const Value& input : batch) inputs.push_back(declare_copy(input));
    Passes passes(recipe_, whole);
    sink ? passes.forward(inputs) : passes.predict(inputs);
    const auto forward_end = static_cast<NodeId>(draft_.nodes.size());
    if (sink) passes.backward();

    Values results = passes.updated_buffers;
    results.push_back(passes.result);
    std::vector<NodeId> backward = schedule(results, passes.gradients);
    const auto split =
        std::ranges::partition_point(backward, [&](NodeId id) { return times_[id] < forward_end; });
    const std::vector<NodeId> forward(backward.begin(), split);
    backward.erase(backward.begin(), split);

    start_pass(forward, options_.forward_prefetch);
    for (const NodeId id : forward) write_node(id);
    for (Value& result : results) result = is_tensor(result) ? written(Access::id(result)) : result;
    release_for_backward();
    start_pass(backward, options_.backward_prefetch);
    write_backward(backward, passes.gradients, sink);

    const Value result = results.back();
    results.pop_back();
    return {result, results};
  }

 private:
  static constexpr int kNoFlat = -1;

  Value declare(DType type, const Shape& shape) {
    return public_draft_.input(cat("x", draft_.inputs.size()), {type, shape});
  }

  Value declare_copy(const Value& real) {
    Value drafted = declare(real.dtype(), real.shape());
    copies_[Access::id(drafted)] = real;
    return drafted;
  }

  NamedValues declare_state() {
    NamedValues whole;
    for (const char* name : {state::kSeed, state::kSteps, state::kScale})
      whole[name] = declare_copy(state_.at(name));
    for (const Weight& weight : partition_.weights) {
      const Value& own = held_.emplace_back(state_.at(state::kWeight + weight.name));
      if (weight.is_buffer()) {
        whole[state::kWeight + weight.name] = declare_copy(own);
        continue;
      }
      const auto declare_whole = [&](const char* kind, DType type) {
        sources_[Access::id(whole[kind + weight.name] = declare(type, weight.parameter.shape()))] =
            &weight;
      };
      declare_whole(state::kWeight, DType::f32);
      if (const DType low = partition_.flats[weight.flat].gather_type; low != DType::f32)
        declare_whole(state::kLow, low);
    }
    return whole;
  }

  /// The nodes to emit, in order. Views and casts of weights are omitted, since they are emitted
  /// again after each gather.
  std::vector<NodeId> schedule(Values results, const Values& gradients) {
    results.insert(results.end(), gradients.begin(), gradients.end());
    for (const Value& result : results) {
      if (is_tensor(result)) public_draft_.output(cat("y", draft_.outputs.size()), result);
    }
    flat_of_.assign(draft_.values.size(), kNoFlat);
    for (const auto& [id, weight] : sources_) flat_of_[id] = weight->flat;
    times_.resize(draft_.nodes.size());
    std::iota(times_.begin(), times_.end(), 0);
    schedule_sums_early(gradients);

    std::vector<NodeId> order;
    const std::vector<bool> live = draft_.live_nodes();
    for (NodeId id = 0; id < std::ssize(live); ++id) {
      const Node& node = draft_.nodes[id];
      if (node.op->kind == OpKind::view || node.op->name == "cast")
        flat_of_[node.outputs[0]] = flat_of_[node.inputs[0]];
      if (live[id] && flat_of_[node.outputs[0]] == kNoFlat) order.push_back(id);
    }
    std::ranges::stable_sort(order, {}, [&](NodeId id) { return times_[id]; });
    return order;
  }

  /// The draft sums the gradients of a weight with several uses at its very end. This moves those
  /// sums earlier, or all the unsharded terms would stay in memory until then.
  void schedule_sums_early(const Values& gradients) {
    std::vector<ValueId> totals;
    for (const Value& gradient : gradients) {
      if (is_tensor(gradient)) totals.push_back(Access::id(gradient));
    }
    const auto is_joint = [&](ValueId id) {
      const std::string_view op = draft_.nodes[draft_.values[id].producer].op->name;
      return op == "add" || op == "index_add" || op == "concat" || op == "cast";
    };
    for (const NodeId id : draft_.ancestors(totals, is_joint)) {
      times_[id] = 0;
      for (const ValueId input : draft_.nodes[id].inputs)
        times_[id] = std::max(times_[id], time_of(input));
    }
  }

  [[nodiscard]] NodeId time_of(ValueId id) const {
    const NodeId producer = draft_.values[id].producer;
    return producer == kNone ? 0 : times_[producer];
  }

  void start_pass(const std::vector<NodeId>& nodes, int depth) {
    queue_.clear();
    for (const NodeId id : nodes) {
      for (const ValueId input : draft_.nodes[id].inputs) {
        const int flat = flat_of_[input];
        if (flat != kNoFlat && partition_.flats[flat].is_sharded &&
            std::ranges::count(queue_, flat) == 0)
          queue_.push_back(flat);
      }
    }
    depth_ = depth;
    prefetch();
  }

  void gather(int flat) {
    const FlatParameter& own = partition_.flats[flat];
    if (!is_tensor(gathered_[flat]))
      gathered_[flat] = partition_.gather(own, held_, own.gather_type);
  }

  void prefetch() {
    std::int64_t room = options_.max_prefetch_bytes.value_or(INT64_MAX);
    for (int ahead = 0; ahead < std::min<std::int64_t>(depth_, std::ssize(queue_)); ++ahead) {
      const FlatParameter& flat = partition_.flats[queue_[ahead]];
      room -= flat.part * partition_.ranks * size_of(flat.gather_type);
      if (room < 0) return;
      gather(queue_[ahead]);
    }
  }

  void use(int flat) {
    if (!partition_.flats[flat].is_sharded) return;
    gather(flat);
    if (std::erase(queue_, flat) > 0) {
      in_use_.clear();
      prefetch();
    }
    in_use_.insert(flat);
  }

  // Keeps the flats used since the last gather, because the backward pass needs them first.
  void release_for_backward() {
    for (int flat = 0; flat < std::ssize(gathered_); ++flat) {
      if (!partition_.flats[flat].is_sharded || !partition_.flats[flat].is_gathered_twice ||
          in_use_.contains(flat))
        continue;
      gathered_[flat] = {};
      views_[flat].clear();
    }
  }

  Value written(ValueId id) {
    const int flat = flat_of_[id];
    if (flat == kNoFlat) return copies_.at(id);
    use(flat);
    std::unordered_map<ValueId, Value>& views = views_[flat];
    std::vector<ValueId> missing;
    for (ValueId next = id; !views.contains(next);
         next = draft_.nodes[draft_.values[next].producer].inputs[0]) {
      if (!sources_.contains(next)) {
        missing.push_back(next);
        continue;
      }
      const Weight& weight = *sources_.at(next);
      const Value whole = partition_.is_sharded(weight)
                              ? Partition::whole_in(gathered_[flat], weight)
                              : cast(held_[&weight - partition_.weights.data()],
                                     partition_.flats[flat].gather_type);
      views[next] = cast(whole, draft_.values[next].type.dtype);
      break;
    }
    for (; !missing.empty(); missing.pop_back()) {
      const Node& node = draft_.nodes[draft_.values[missing.back()].producer];
      views[missing.back()] =
          apply(graph_, *node.op, {views.at(node.inputs[0])}, node.attributes)[0];
    }
    return views.at(id);
  }

  void write_node(NodeId id) {
    const Node& node = draft_.nodes[id];
    Values inputs;
    for (const ValueId input : node.inputs) inputs.push_back(written(input));
    const Values outputs = apply(graph_, *node.op, std::move(inputs), node.attributes);
    for (std::size_t i = 0; i < outputs.size(); ++i) copies_[node.outputs[i]] = outputs[i];
  }

  void write_backward(const std::vector<NodeId>& nodes, const Values& drafted,
                      const GradientSink& sink) {
    std::multimap<NodeId, const FlatParameter*> due;
    for (const FlatParameter& flat : partition_.flats) {
      NodeId time = kNone;
      for (const int member : flat.members) {
        if (sink && is_tensor(drafted[member]))
          time = std::max(time, time_of(Access::id(drafted[member])));
      }
      if (time != kNone) due.emplace(time, &flat);
    }
    Values gradients(drafted.size());
    const auto deliver_before = [&](NodeId time) {
      for (; !due.empty() && due.begin()->first < time; due.erase(due.begin())) {
        const FlatParameter& flat = *due.begin()->second;
        for (const int member : flat.members) {
          if (is_tensor(drafted[member])) gradients[member] = written(Access::id(drafted[member]));
        }
        sink(flat, gradients);
      }
    };
    for (const NodeId id : nodes) {
      deliver_before(times_[id]);
      write_node(id);
    }
    deliver_before(INT32_MAX);
  }

  const TrainerConfig& recipe_;
  const Partition& partition_;
  const ShardingOptions& options_;
  const NamedValues& state_;
  std::shared_ptr<GraphData> graph_;
  Values held_;  // this rank's shard of each weight

  Graph public_draft_;
  GraphData& draft_ = *Access::data(public_draft_);
  std::unordered_map<ValueId, const Weight*> sources_;  // the draft's weight inputs
  // The flat of each such input, and of its views and casts.
  std::vector<int> flat_of_;
  std::vector<NodeId> times_;
  std::unordered_map<ValueId, Value> copies_;

  Values gathered_;  // for each flat
  std::vector<std::unordered_map<ValueId, Value>> views_;
  std::vector<int> queue_;  // the flats that this pass has yet to use
  std::set<int> in_use_;
  int depth_ = 0;
};

}  // namespace

ShardedPasses write_sharded(const TrainerConfig& recipe, const NamedValues& state,
                            const Values& batch, const GradientSink& sink) {
  return Sharder(recipe, state).write(batch, sink);
}

}  // namespace kbay::detail
