// Engine selection. Steps are chosen in execution order.
#include "plan/choice.hpp"

#include "base/access.hpp"
#include "base/layout.hpp"
#include "plan/batching.hpp"
#include "plan/named.hpp"
#include "plan/standalone.hpp"
#include "plan/steps.hpp"
#include "plan/traversal.hpp"

namespace kbay::detail {
namespace {

enum class Purpose { estimate, trial, plan };

/// The working state of choosing an engine for one node.
struct Decision {
  std::vector<NodeId> members;
  Region neighbourhood;
  bool is_copy = false;  ///< a copy inserted by the planner, which must not need further copies
  std::vector<std::string> reasons{};
  std::vector<std::string> banned{};
  ErrorCode failure = ErrorCode::unsupported;  ///< the error code of the last failed build

  Decision(const WorkGraph& graph, std::vector<NodeId> nodes)
      : members(std::move(nodes)), neighbourhood(graph, members) {}
};

class Chooser {
 public:
  Chooser(GraphData graph, Planner& planner, Purpose purpose, Advisor* advisor = nullptr)
      : planner_(planner),
        device_(*planner.backend->device),
        graph_(std::move(graph), device_.info().alignment),
        purpose_(purpose),
        advisor_(advisor) {
    if (purpose == Purpose::estimate) return;
    plan_ = std::make_shared<PlanData>();
    plan_->steps.reserve(graph_.nodes.size() / 2);
    plan_->backend = planner.backend;
    plan_->device = planner.backend->device;
    // Set here so that it also applies to trial plans.
    plan_->options.flush_subnormals = planner.options.flush_subnormals;
  }

  /// Applies `choice` as the first step, with the whole graph as its neighbourhood.
  void start_with(const Choice& choice, const std::vector<std::string>& banned) {
    for_every_node_.banned = banned;
    std::vector<NodeId> members;
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (!graph_.nodes[id].done) members.push_back(id);
    }
    Decision decision(graph_, members);
    if (!try_choice(decision, choice)) fail(decision.failure, join(decision.reasons, "; "));
  }

  Estimate choose() {
    const std::vector<NodeId> order = planning_order(graph_);
    todo_.assign(order.rbegin(), order.rend());
    while (!todo_.empty()) {
      const NodeId next = todo_.back();
      if (graph_.nodes[next].done) {
        todo_.pop_back();
      } else {
        const NodeId side = planner_.options.fuse ? blocking_side_node(graph_, next) : kNone;
        plan_node(side != kNone ? side : next);
      }
    }
    for (ValueId value = 0; value < std::ssize(graph_.values); ++value) {
      const Placement destination = graph_.values[value].destination;
      if (destination && graph_.values[value].place.storage != destination.storage)
        copy_to(value, destination);
    }
    return estimate_;
  }

  /// `source` is the original graph, before any passes.
  std::shared_ptr<PlanData> plan(std::shared_ptr<const GraphData> source,
                                 std::vector<DerivedInput> derived = {}) {
    choose();
    plan_->source = std::move(source);
    plan_->derived = std::move(derived);
    if (purpose_ == Purpose::plan && planner_.options.fuse)
      batch_steps(*plan_, graph_, planner_.engines, offers_, planner_.options);
    finish_plan(*plan_, graph_);
    return plan_;
  }

 private:
  void plan_node(NodeId id) {
    if (graph_.has_no_elements(id)) return skip(id);
    if (graph_.nodes[id].op->is_collective) require_ranks(graph_.nodes[id]);
    if (graph_.nodes[id].op->kind == OpKind::view) return materialize_reshape(id);
    if (graph_.is_assembled_in_place(id)) return skip(id);
    // Plans that were saved before there were passes name the smaller neighbourhoods.
    const bool spans_rows = std::ranges::count(planner_.options.skip_passes, "all") == 0;
    Decision decision(
        graph_, planner_.options.fuse ? neighbourhood_of(graph_, id, spans_rows) : std::vector{id});
    if (const std::vector<int> kept = without_named(planner_, decision.neighbourhood);
        !kept.empty()) {
      std::vector<NodeId> members;
      for (const int node : kept) members.push_back(decision.members[node]);
      decision = Decision(graph_, members);
    }
    decide(decision);
  }

  void require_ranks(const Node& collective) const {
    const std::int64_t wanted = collective.attributes.get<std::int64_t>("ranks");
    const std::optional<Job>& job = planner_.backend->job;
    if (!job)
      fail(ErrorCode::unsupported, collective.op->name, ": needs a backend from kbay::Ranks");
    if (wanted != job->size())
      refuse(collective.op->name, ": it is for ", wanted, " ranks, and there are ", job->size());
  }

  void decide(Decision& decision) {
    const double progress =
        1 - static_cast<double>(todo_.size()) / static_cast<double>(graph_.nodes.size());
    const Advice& advice = advisor_ == nullptr
                               ? for_every_node_
                               : advisor_->advise(planner_, decision.neighbourhood, progress);
    for (const Choice& choice : advice.ranking) {
      if (try_choice(decision, choice)) return;
    }
    if (advice.mandatory) give_up(decision);
    decision.banned = advice.banned;
    choose_by_estimate(decision);
  }

  /// For a node that needs no step.
  void skip(NodeId id) {
    graph_.nodes[id].done = true;
    for (const ValueId output : graph_.nodes[id].outputs) {
      const WorkValue& value = graph_.values[output];
      graph_.assign_placement(
          output, value.destination
                      ? value.destination
                      : graph_.new_temporary(value.type, dense_strides(value.type.shape)));
    }
  }

  void materialize_reshape(NodeId id) {
    const Node node = graph_.nodes[id];
    const Type type = graph_.values[node.inputs[0]].type;
    Placement dense = graph_.new_temporary(type, dense_strides(type.shape));
    copy_to(node.inputs[0], dense, node.line);
    dense.strides = dense_strides(graph_.values[node.outputs[0]].type.shape);
    graph_.nodes[id].done = true;
    graph_.assign_placement(node.outputs[0], std::move(dense));
  }

  void copy_to(ValueId source, const Placement& destination, int line = 0) {
    if (element_count(graph_.values[source].type.shape) == 0) return;
    const ValueId copy = graph_.add_copy(source, line);
    graph_.values[copy].destination = destination;
    Decision decision(graph_, {graph_.values[copy].producer});
    decision.is_copy = true;
    decide(decision);
  }

  void choose_by_estimate(Decision& decision) {
    const Region& neighbourhood = decision.neighbourhood;
    const Answer& answer = planner_.engines.propose(neighbourhood);
    const bool composite = neighbourhood.nodes[0].op->decompose != nullptr;
    std::vector<const Offer*> queue;
    for (const Offer& offer : answer.offers) queue.push_back(&offer);

    // An engine whose fused offer is unusable may still run node 0 alone, even if it did not offer
    // to.
    std::optional<Region> alone;
    const auto replace_fusion = [&](const Offer& lost, std::size_t next) {
      if (alone || lost.nodes.size() == 1) return;
      for (const Offer& offer :
           planner_.engines.propose(alone.emplace(neighbourhood.subset({0}))).offers)
        queue.push_back(&offer);
      std::stable_sort(queue.begin() + static_cast<std::ptrdiff_t>(next), queue.end(),
                       [](const Offer* a, const Offer* b) { return is_better(*a, *b); });
    };
    for (const Offer& offer : answer.filtered) replace_fusion(offer, 0);

    for (std::size_t next = 0; next < queue.size(); ++next) {
      const Offer& offer = *queue[next];
      if (composite && loses_to_decomposition(offer, neighbourhood)) break;
      // Node 0 and its tensors have the same indices in the one-node region as in the
      // neighbourhood.
      if (try_offer(decision, Choice::of(offer),
                    PendingStep(graph_, offer, neighbourhood, decision.members)))
        return;
      replace_fusion(offer, next + 1);
    }
    if (composite && try_choice(decision, {})) return;
    decision.reasons.insert(decision.reasons.begin(), answer.refusals.begin(),
                            answer.refusals.end());
    give_up(decision);
  }

  [[noreturn]] void give_up(const Decision& decision) const {
    std::vector<std::string> reasons;
    for (const std::string& reason : decision.reasons) {
      if (std::count(reasons.begin(), reasons.end(), reason) == 0) reasons.push_back(reason);
    }
    fail(ErrorCode::unsupported, "no engine on ", device_.name(), " can run ",
         decision.neighbourhood.describe(0), ":\n  ",
         reasons.empty() ? "no plugin gave a reason" : join(reasons, "\n  "));
  }

  bool try_choice(Decision& decision, const Choice& choice) {
    const Region& neighbourhood = decision.neighbourhood;
    if (!planner_.allows(neighbourhood, choice)) {
      decision.reasons.push_back(
          choice.engine.empty()
              ? "its decomposition: " + planner_.decomposition(neighbourhood).failure
              : choice.engine + ": it makes no such offer for these ops alone");
      return false;
    }
    if (choice.engine.empty()) {
      remember(decision, choice);
      const std::vector<NodeId> added = graph_.decompose(decision.members[0]);
      todo_.insert(todo_.end(), added.rbegin(), added.rend());
      return true;
    }
    std::vector<NodeId> members;
    for (const int node : choice.nodes) members.push_back(decision.members[node]);
    return try_offer(decision, choice,
                     PendingStep(graph_, *planner_.engines.find(neighbourhood, choice),
                                 neighbourhood.subset(choice.nodes), members));
  }

  bool try_offer(Decision& decision, const Choice& choice, PendingStep pending) {
    if (std::ranges::count(decision.banned, choice.engine) > 0) {
      decision.reasons.push_back(cat(choice.engine, ": it was rejected in a race"));
      return false;
    }
    if (decision.is_copy && std::count(pending.moved.begin(), pending.moved.end(), true) > 0) {
      decision.reasons.push_back(cat(choice.engine, ": it cannot take these layouts"));
      return false;
    }
    std::shared_ptr<const Kernel> kernel;
    try {
      if (plan_) kernel = planner_.engines.build(pending.offer, pending.region);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::out_of_memory) throw;
      // A library may only find out at build time that it has no kernel for this step. That does
      // not deserve a warning.
      const bool expected = error.code() == ErrorCode::unsupported || purpose_ == Purpose::trial;
      device_.host().log(expected ? LogLevel::info : LogLevel::warning,
                         cat("cannot build ", error.what()));
      decision.reasons.emplace_back(error.what());
      decision.failure = error.code();
      return false;
    }
    if (kernel &&
        std::exchange(pending.info.workspace_bytes, kernel->workspace_bytes) !=
            kernel->workspace_bytes &&
        planner_.options.accept && !planner_.options.accept(pending.info)) {
      decision.reasons.push_back(cat(choice.engine, ": the caller does not accept it as built"));
      return false;
    }
    const int place = remember(decision, choice);
    commit(std::move(pending), std::move(kernel));
    if (plan_) plan_->steps.back().choice = place;
    return true;
  }

  /// Records the choice, and returns its index in PlanData::choices.
  int remember(const Decision& decision, const Choice& choice) {
    if (purpose_ != Purpose::plan) return kNone;
    const auto [entry, added] =
        remembered_.try_emplace(decision.neighbourhood.key(), plan_->choices.size());
    if (added) plan_->choices.emplace_back(decision.neighbourhood, choice);
    return entry->second;
  }

  bool loses_to_decomposition(const Offer& offer, const Region& neighbourhood) {
    // No decomposition can beat an offer that is already at the device's roofline.
    if (offer.priority == Priority::named ||
        (offer.priority == Priority::trusted && offer.saving >= 0))
      return false;
    const Estimate& parts = planner_.decomposition(neighbourhood);
    if (!parts.failure.empty()) return false;
    if (parts.priority != offer.priority) return parts.priority < offer.priority;
    return neighbourhood.ideal_seconds(0, device_.info()) - parts.seconds > offer.saving;
  }

  [[nodiscard]] Placement place(const PendingStep& pending, std::size_t index) {
    const RegionTensor& tensor = pending.region.tensors[index];
    if (!tensor.has_memory()) return {};
    if (!pending.moved[index]) {
      const WorkValue& value = graph_.values[tensor.value];
      if (tensor.is_input()) return value.place;
      if (value.destination && pending.may_write_destination(graph_, index))
        return value.destination;
      if (const Placement spent = pending.reusable_operand(graph_)) return spent;
    }
    Placement temporary =
        graph_.new_temporary({tensor.spec.dtype, tensor.spec.shape}, tensor.spec.strides);
    if (tensor.is_input()) copy_to(tensor.value, temporary, pending.region.nodes[0].line);
    return temporary;
  }

  void commit(PendingStep pending, std::shared_ptr<const Kernel> kernel) {
    std::vector<Placement> places;
    places.reserve(pending.moved.size());
    for (std::size_t i = 0; i < pending.moved.size(); ++i) places.push_back(place(pending, i));
    for (const NodeId node : pending.nodes) graph_.nodes[node].done = true;
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (pending.region.tensors[i].escapes)
        graph_.assign_placement(pending.region.tensors[i].value, places[i]);
    }
    estimate_.seconds += pending.offer.seconds;
    estimate_.priority = std::max(estimate_.priority, pending.offer.priority);
    if (purpose_ == Purpose::plan) log_choice(pending);
    if (plan_) offers_.push_back(&pending.offer);
    if (plan_) add_step(*plan_, graph_, std::move(pending), places, std::move(kernel));
  }

  void log_choice(const PendingStep& pending) {
    const Offer& offer = pending.offer;
    const Host& host = device_.host();
    if (offer.priority == Priority::last_resort && warned_.insert(offer.name()).second)
      host.log(LogLevel::warning,
               cat("only the slow engine ", offer.name(), " can run ", pending.region.describe(0)));
    if (!host.logs(LogLevel::info)) return;
    host.log(LogLevel::info, cat(offer.selector(), " takes ", offer.nodes.size(), " op(s) from ",
                                 pending.region.describe(0), ": ",
                                 command_for("bench", pending.region, *planner_.backend,
                                             planner_.options, offer.selector())));
  }

  Planner& planner_;
  const Device& device_;
  WorkGraph graph_;
  Purpose purpose_;
  Advisor* advisor_;
  Advice for_every_node_;  // used when there is no advisor
  std::shared_ptr<PlanData> plan_;
  std::vector<NodeId> todo_;          // a stack: the next node is at the back
  std::vector<const Offer*> offers_;  // of each step
  Estimate estimate_;
  std::set<std::string> warned_;
  std::unordered_map<std::string, int> remembered_;
};

}  // namespace

Planner::Planner(std::shared_ptr<const BackendData> target, const PlanOptions& plan_options)
    : backend(std::move(target)), options(plan_options), engines(*backend, options) {}

std::shared_ptr<PlanData> Planner::plan(const Graph& graph, Advisor* advisor) {
  std::shared_ptr<const GraphData> source = Access::data(graph);
  if (!source->is_final) source = std::make_shared<GraphData>(*source);
  warn_of_idle_exclusions(*this);
  const Host& host = backend->device->host();
  const auto plan_rewritten = [&](const RewrittenGraph& rewritten) {
    for (const auto& [pass, count] : rewritten.rewrites)
      host.log(LogLevel::info, cat("the pass ", pass, " makes ", count, " rewrite(s)"));
    std::shared_ptr<PlanData> made =
        Chooser(std::move(*rewritten.graph), *this, Purpose::plan, advisor)
            .plan(source, derive(rewritten.folded));
    require_named_engines(*made, *this);
    made->origin.rewrites = rewritten.rewrites;
    return made;
  };
  const RewrittenGraph rewritten = rewrite(*source);
  std::shared_ptr<PlanData> made;
  bool drops_rewrites = false;
  try {
    made = plan_rewritten(rewritten);
  } catch (const Error& error) {
    // The device, or an engine that is named, may run only the ops that were written.
    drops_rewrites = !rewritten.rewrites.empty() && (error.code() == ErrorCode::unsupported ||
                                                     error.code() == ErrorCode::invalid_argument);
    if (!drops_rewrites) throw;
    host.log(LogLevel::info,
             cat("the graph is planned as written, because with the passes ", error.what()));
    made = plan_rewritten(run_passes(*source, {.skip_passes = {"all"}}, {}));
  }
  made->options = options;
  // A saved copy of this plan must skip the passes too.
  if (drops_rewrites) made->options.skip_passes = {"all"};
  made->options.accept = {};
  made->options.on_race = {};
  // A single step launches as fast as a CUDA graph of it would.
  made->replays =
      options.replay && made->capturable && made->device->can_replay() && made->steps.size() > 1;
  return made;
}

RewrittenGraph Planner::rewrite(const GraphData& graph, const AfterPass& after_pass) {
  // The oracle evaluates a graph as it is written.
  if (backend->device->name() == "reference")
    return run_passes(graph, {.skip_passes = {"all"}}, {});
  return run_passes(graph, options, std::bind_front(&Planner::is_offered, this), after_pass);
}

bool Planner::is_offered(const Value& result) {
  const GraphData& source = *Access::graph(result);
  const Node& node = source.nodes[source.values[Access::id(result)].producer];
  Graph graph;
  std::vector<Value> operands;
  for (const ValueId input : node.inputs) {
    const Type& type = source.values[input].type;
    operands.push_back(graph.input(cat("in", operands.size()), {type.dtype, type.shape}));
  }
  graph.output("out", apply(Access::data(graph), *node.op, operands, node.attributes)[0]);
  const WorkGraph lowered(*Access::data(graph), backend->device->info().alignment);
  const std::vector<Offer>& offers = engines.propose(Region(lowered, std::vector{0})).offers;
  return !offers.empty() && offers[0].priority <= Priority::trusted;
}

std::vector<DerivedInput> Planner::derive(const std::vector<FoldedConstant>& folded) {
  std::vector<DerivedInput> derived;
  std::map<std::string, std::shared_ptr<const Recipe>> recipes;
  for (const auto& [graph, sources] : folded) {
    const std::string key =
        cat(backend->device->name(), options.allow_tf32 ? " tf32" : "",
            options.allow_int8 ? " int8" : "", options.flush_subnormals ? " flushed" : "",
            options.deterministic ? " deterministic" : "", options.exact_specials ? " exact " : " ",
            graph.to_text());
    std::shared_ptr<const Recipe>& recipe = recipes[key];
    const GraphData& data = *Access::data(graph);
    if (!recipe)
      recipe = std::make_shared<Recipe>(
          Recipe{key, Chooser(data, *this, Purpose::trial).plan(Access::data(graph))});
    derived.push_back({{}, recipe, sources});
  }
  return derived;
}

std::shared_ptr<PlanData> Planner::trial(const GraphData& graph, const Choice& first,
                                         const std::vector<std::string>& banned) {
  Chooser chooser(graph, *this, Purpose::trial);
  chooser.start_with(first, banned);
  return chooser.plan(std::make_shared<GraphData>(graph));
}

const Estimate& Planner::decomposition(const Region& neighbourhood) {
  std::string key = neighbourhood.subset({0}).key();
  if (const auto known = decompositions_.find(key); known != decompositions_.end())
    return known->second;
  std::vector<TensorSpec> specs;
  for (const ValueId input : neighbourhood.nodes[0].inputs)
    specs.push_back(neighbourhood.tensors[input].spec);
  Estimate estimate;
  try {
    if (neighbourhood.nodes[0].op->decompose == nullptr)
      fail(ErrorCode::unsupported, "it has none");
    const Graph parts = decomposition_of(neighbourhood.nodes[0], specs);
    estimate = Chooser(*Access::data(parts), *this, Purpose::estimate).choose();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    estimate.failure = error.what();
  }
  return decompositions_.emplace(std::move(key), std::move(estimate)).first->second;
}

bool Planner::allows(const Region& neighbourhood, const Choice& choice) {
  return choice.engine.empty() ? decomposition(neighbourhood).failure.empty()
                               : engines.find(neighbourhood, choice) != nullptr;
}

}  // namespace kbay::detail
