#include "explore/engine_report.hpp"

#include <chrono>

#include "base/access.hpp"
#include "explore/cost.hpp"
#include "explore/inspection.hpp"
#include "tune/subgraph.hpp"

namespace kbay::detail {
namespace {

struct ComparedOps {
  TuningSubgraph subgraph;
  Standalone alone{subgraph.region};

  ComparedOps(const Region& neighbourhood, const std::set<int>& covered)
      : subgraph(neighbourhood, covered) {}
};

struct Entry {
  int comparison;
  std::string name;
  std::string status;
  std::string reason{};
  std::string knobs{};
  /// Covers all nodes of the contest; set if it is to be run.
  std::shared_ptr<const PlanData> plan{};
};

std::vector<std::string> ops_of(const Region& region) {
  std::vector<std::string> ops;
  for (const Node& node : region.nodes) ops.emplace_back(node.op->name);
  return ops;
}

Report steps_of(const PlanData& plan) {
  Report steps = Report::array();
  for (const Step& step : plan.steps)
    steps.push_back(
        {{"engine", step.info.engine}, {"knobs", step.info.knobs}, {"ops", step.info.ops}});
  return steps;
}

Report cost_of(const Work& work) {
  return {{"flops", work.flops},
          {"bytes", work.bytes},
          {"dtype", to_string(work.dtype)},
          {"depends_on_data", work.depends_on_data}};
}

/// What any plan for `region` has to move, with the arithmetic that this one does.
Work work_of_candidate(const Region& region, const std::shared_ptr<const PlanData>& plan) {
  Work work = total_of(work_by_step(Access::make<Plan>(plan)));
  work.bytes = std::min(work.bytes, work_of(region).bytes);
  return work;
}

/// Returns the plan's relative error, or nullopt if the reference would take too long. Throws if
/// the result is wrong.
std::optional<double> checked_error(const PlanData& plan, const TuningSubgraph& subgraph,
                                    const ScratchTensors& scratch, const Backend& reference) {
  const HostTensors outputs = scratch.run_guarded(plan);
  if (subgraph.sample.work() > kMostOracleWork) return std::nullopt;
  DeclaredRounding declared;
  for (const Step& step : plan.steps) declared.add(step.info);
  const Verdict verdict = StepChecker(Oracle(reference, declared), subgraph.region, subgraph.sample,
                                      scratch.host_inputs)
                              .judge(outputs);
  if (!verdict.passed()) fail(ErrorCode::plugin, verdict.comparison.reason);
  return verdict.comparison.relative_error;
}

}  // namespace

struct EngineReport::Data {
  PlanOptions options;
  Plan plan;
  Planner planner;
  std::deque<ComparedOps> comparisons{};
  std::vector<Entry> entries{};

  Data(const Backend& backend, const Graph& graph, PlanOptions plan_options)
      : options(std::move(plan_options)),
        plan(backend.plan(graph, options)),
        planner(Access::data(backend), every_offer()) {
    for (const auto& [neighbourhood, choice] : Access::data(plan)->choices)
      add_comparison(neighbourhood, choice);
  }

  const PlanOptions& every_offer() {
    if (!options.accept) options.accept = [](const StepInfo&) { return true; };
    return options;
  }

  void add_comparison(const Region& neighbourhood, const Choice& chosen) {
    const auto number = static_cast<int>(comparisons.size());
    std::vector<Choice> absent;
    std::vector<Candidate> candidates = find_candidates(planner, neighbourhood, absent);
    std::ranges::stable_partition(
        candidates, [&](const Candidate& candidate) { return candidate.choice == chosen; });
    const auto is_run = [&](const Candidate& candidate) {
      return candidate.priority != Priority::last_resort || candidate.choice == chosen;
    };
    std::set<int> covered(chosen.nodes.begin(), chosen.nodes.end());
    for (const Candidate& candidate : candidates) {
      if (is_run(candidate))
        covered.insert(candidate.choice.nodes.begin(), candidate.choice.nodes.end());
    }
    const ComparedOps& comparison = comparisons.emplace_back(neighbourhood, covered);
    std::set<std::string> listed;
    for (const Candidate& candidate : candidates) {
      const Choice& choice = candidate.choice;
      listed.insert(choice.engine);
      Entry& entry = entries.emplace_back(
          Entry{number, choice.engine.empty() ? "decomposition" : choice.engine,
                choice == chosen ? "chosen" : "offered", "", choice.knobs});
      if (!is_run(candidate)) {
        entry.reason = "it is a slow last resort, and is not run";
        continue;
      }
      try {
        entry.plan = planner.trial(*Access::data(comparison.alone.graph),
                                   comparison.subgraph.renumbered(choice), {});
      } catch (const Error& error) {
        entry.status = error.code() == ErrorCode::unsupported ? "declined" : "failed";
        entry.reason = error.what();
      }
    }
    add_refusals(number, planner.engines.propose(neighbourhood), listed);
  }

  void add_refusals(int comparison, const Answer& answer, const std::set<std::string>& listed) {
    std::set<std::string> seen;
    for (const std::string& refusal : answer.refusals) {
      const std::string selector = refusal.substr(0, refusal.find(": "));
      const auto blocked = std::ranges::find(answer.filtered, selector, &Offer::selector);
      const std::string reason = refusal.substr(std::min(selector.size() + 2, refusal.size()));
      if (!seen.insert(refusal).second) continue;
      if (blocked != answer.filtered.end()) {
        entries.push_back({comparison, blocked->name(), "blocked", reason, blocked->knobs});
      } else if (!listed.contains(selector)) {
        entries.push_back({comparison, selector, "declined", reason});
      }
    }
  }
};

EngineReport::EngineReport(const Backend& backend, const Graph& graph, const PlanOptions& options)
    : data_(new Data(backend, graph, options)) {}
EngineReport::~EngineReport() = default;

const Plan& EngineReport::plan() const { return data_->plan; }

Report EngineReport::graphs_by_pass() const {
  const PlanData& plan = *Access::data(data_->plan);
  Report graphs = Report::array();
  if (plan.origin.rewrites.empty()) return graphs;
  const auto add = [&](std::string_view pass, const GraphData& graph) {
    graphs.push_back({{"pass", pass}, {"graph", text_with_names_by_line(graph)}});
  };
  add("", *plan.source);
  Planner(plan.backend, plan.options).rewrite(*plan.source, add);
  return graphs;
}

Work EngineReport::work(std::size_t engine) const {
  const Entry& entry = data_->entries.at(engine);
  return work_of_candidate(data_->comparisons.at(entry.comparison).subgraph.region, entry.plan);
}

Report EngineReport::outline() const {
  const PlanData& plan = *Access::data(data_->plan);
  const PlanEstimate estimate = estimate_of(data_->plan);
  Report report{{"workspace_bytes", plan.workspace_bytes},
                {"launches", estimate.launches},
                {"estimated_bytes", estimate.bytes},
                {"estimated_least_us", estimate.least_seconds * 1e6},
                {"passes", plan.origin.rewrites},
                {"rewritten", graphs_by_pass()},
                {"steps", steps_of(plan)},
                {"nodes", drawing_of(data_->plan)},
                {"contests", Report::array()},
                {"engines", Report::array()}};
  const std::vector<std::vector<int>> lines = lines_by_step(data_->plan);
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    report["steps"][i]["contest"] = plan.steps[i].choice;
    report["steps"][i]["lines"] = lines[i];
    report["steps"][i].update(cost_of(work_of(plan.steps[i])));
  }
  for (const ComparedOps& comparison : data_->comparisons) {
    const Region& region = comparison.subgraph.region;
    Report& added = report["contests"].emplace_back(
        Report{{"op", region.describe(0)}, {"ops", ops_of(region)}});
    added.update(cost_of(work_of(region)));
  }
  for (const Entry& entry : data_->entries) {
    report["engines"].push_back(
        {{"contest", entry.comparison},
         {"name", entry.name},
         {"knobs", entry.knobs},
         {"status", entry.status},
         {"reason", entry.reason},
         {"steps", entry.plan ? steps_of(*entry.plan) : Report::array()},
         {"workspace_bytes", entry.plan ? Report(entry.plan->workspace_bytes) : Report()},
         {"median_us", nullptr},
         {"roofline", nullptr},
         {"error", nullptr},
         {"code", Report::object()}});
  }
  return report;
}

Report EngineReport::code(std::size_t engine, const Translate& translate) const {
  const Entry& entry = data_->entries.at(engine);
  Report code = Report::object();
  std::set<std::string> seen;
  for (const Step& step : entry.plan->steps) {
    for (auto& [language, bytes] : listings_of(step, *entry.plan->backend)) {
      if (!seen.insert(bytes).second) continue;
      const std::string text = translate(language, std::move(bytes));
      if (!text.empty())
        code[language] =
            code.contains(language) ? cat(code[language].get<std::string>(), "\n", text) : text;
    }
  }
  return code;
}

Report EngineReport::measure(const std::vector<std::size_t>& engines, double seconds,
                             const Observe& observe) const {
  using Clock = std::chrono::steady_clock;
  constexpr std::size_t kFewestRounds = 5;
  const ComparedOps& comparison =
      data_->comparisons.at(data_->entries.at(engines.at(0)).comparison);
  const std::shared_ptr<Device>& device = data_->planner.backend->device;
  const Backend reference = data_->planner.backend->oracle();
  ScratchTensors scratch(comparison.subgraph.region, comparison.alone,
                         *data_->entries[engines[0]].plan);
  scratch.fill(RandomInputs::normal);
  std::int64_t bytes = 0;
  for (const std::size_t engine : engines)
    bytes = std::max(bytes, data_->entries.at(engine).plan->workspace_bytes);
  const Tensor workspace = allocate_tensor(device, {DType::u8, {bytes}});
  device->synchronize(device->own_stream());

  Report results(engines.size(), Report::object());
  std::map<std::size_t, Runner> runners;
  for (std::size_t i = 0; i < engines.size(); ++i) {
    const std::shared_ptr<const PlanData>& plan = data_->entries[engines[i]].plan;
    try {
      const std::optional<double> error =
          checked_error(*plan, comparison.subgraph, scratch, reference);
      error ? results[i]["error"] = *error : results[i]["reason"] = "it is too large to check";
      runners.try_emplace(i, plan, scratch, workspace);
    } catch (const Error& error) {
      results[i] = {{"status", "failed"}, {"reason", error.what()}};
    }
  }
  std::map<std::size_t, std::vector<double>> timings;
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  for (std::size_t round = 0;
       !runners.empty() && (round < kFewestRounds || Clock::now() < deadline); ++round) {
    for (auto& [i, runner] : runners) runner.time_once(timings[i]);
  }
  for (auto& [i, runner] : runners) {
    results[i]["median_us"] = median(timings[i]) * 1e6;
    if (!observe || !device->is_host()) continue;
    std::vector<double> unused;
    if (const std::string seen = observe([&, &own = runner] { own.time_once(unused); });
        !seen.empty())
      results[i]["code"]["asm"] = seen;
  }
  return results;
}

}  // namespace kbay::detail
