#include "try/kernel_race.hpp"

#include <set>
#include <thread>

#include "base/message.hpp"
#include "workload.hpp"

namespace kbay::cli {
namespace {

/// The kernel or a plan, ready to be timed.
class Contender {
 public:
  /// `run(repeats)` returns the time of them all.
  explicit Contender(std::function<double(std::int64_t)> run) : run_(std::move(run)) {
    constexpr double kShortestSample = 5e-4;  // seconds; far above the timer's overhead
    constexpr std::int64_t kMostRepeats = 1 << 16;
    while ((last_ = run_(repeats_)) < kShortestSample && repeats_ < kMostRepeats) repeats_ *= 2;
  }

  [[nodiscard]] bool is_quick() const { return last_ < kLongRun; }

  void time_once() {
    // Warm the caches, which another contender has just used. For a long run that changes nothing.
    if (is_quick()) run_(1);
    last_ = run_(repeats_);
    times_.insert(last_ / static_cast<double>(repeats_));
  }

  [[nodiscard]] double median_seconds() const { return std::max(quantile(0.5), 1e-12); }

  [[nodiscard]] Json result(const detail::Work& work, Roofs& roofs) const {
    const double median = median_seconds();
    Json result{{"median_us", median * 1e6},
                {"spread", (quantile(0.75) - quantile(0.25)) / 2 / median},
                {"gflops", work.flops / median / 1e9},
                {"gb_per_second", work.bytes / median / 1e9}};
    result.update(place_on(roofs.over(work), median));
    return result;
  }

 private:
  static constexpr double kLongRun = 5e-3;

  [[nodiscard]] double quantile(double share) const {
    return *std::next(times_.begin(), std::lround(share * static_cast<double>(times_.size() - 1)));
  }

  std::function<double(std::int64_t)> run_;
  std::int64_t repeats_ = 1;
  double last_ = 0;
  std::multiset<double> times_;
};

std::string name_of(const Plan& plan) {
  std::vector<std::string> engines;
  for (const StepInfo& step : plan.steps())
    engines.push_back(step.engine + (step.knobs.empty() ? "" : ":" + step.knobs));
  return detail::join(engines, " + ");
}

/// The usual plan, and then the distinct plans that result from naming each engine in turn.
std::vector<Plan> rival_plans(const Backend& backend, const Graph& graph,
                              const PlanOptions& options) {
  std::vector<Plan> plans{backend.plan(graph, options)};
  std::set<std::string> offered;
  PlanOptions probe = options;
  probe.tune = false;
  probe.accept = [&](const StepInfo& offer) {
    // The float64 reference is only a last resort.
    if (!offer.engine.starts_with("reference/")) offered.insert(offer.engine);
    return true;
  };
  (void)backend.plan(graph, probe);
  probe.accept = {};
  std::set<std::string> names{name_of(plans[0])};
  for (const std::string& engine : offered) {
    probe.engines = {engine};
    try {
      if (const Plan plan = backend.plan(graph, probe); names.insert(name_of(plan)).second)
        plans.push_back(plan);
    } catch (const Error&) {
      continue;  // it has made an offer for a step that this plan does not have
    }
  }
  return plans;
}

/// The graph's arithmetic, and its inputs and outputs once each.
detail::Work least_work(const Plan& plan) {
  detail::Work work = detail::total_of(detail::work_by_step(plan));
  double bytes = 0;
  for (const std::vector<Port>* ports : {&plan.inputs(), &plan.outputs()}) {
    for (const Port& port : *ports) {
      auto size = static_cast<double>(size_of(port.spec.dtype));
      for (const std::int64_t length : port.spec.shape) size *= static_cast<double>(length);
      bytes += size;
    }
  }
  work.bytes = std::min(work.bytes, bytes);
  return work;
}

}  // namespace

Json race_kernel(const LoadedKernel& kernel, const TestData& data, const Options& options,
                 Roofs& roofs, Samples& samples) {
  const Backend& backend = kernel.backend;
  const std::vector<Plan> plans = rival_plans(backend, data.graph, options.plan);
  std::vector<Tensor> inputs;
  for (const Port& port : plans[0].inputs())
    inputs.push_back(backend.upload(data.inputs[inputs.size()], port.spec));
  const std::vector<Tensor> outputs = plans[0].make_outputs(inputs);
  std::vector<Tensor> tensors = inputs;
  tensors.insert(tensors.end(), outputs.begin(), outputs.end());
  const Arguments arguments = kernel.arguments_for(tensors, data.sizes);

  Contender own([&](std::int64_t repeats) { return kernel.run(arguments, repeats); });
  Json engines = Json::array();
  std::map<std::size_t, Contender> rivals;
  for (const Plan& plan : plans) {
    const auto context = std::make_shared<Context>(plan);
    const auto run = [&, context](std::int64_t repeats) {
      return detail::device_seconds(backend, [&](void*) {
        for (std::int64_t i = 0; i < repeats; ++i) plan.run(*context, inputs, outputs);
      });
    };
    run(1);
    // The graph's bounds do not allow for the rounding that such a step declares.
    const bool rounds_more = std::ranges::any_of(
        plan.steps(), [](const StepInfo& step) { return step.tf32 || step.int8 || step.winograd; });
    const std::string fault = rounds_more ? "" : data.judge(outputs);
    if (fault.empty()) rivals.emplace(engines.size(), run);
    engines.push_back({{"name", name_of(plan)}, {"reason", fault}, {"median_us", nullptr}});
  }

  constexpr int kCheckedRounds = 20;
  constexpr std::chrono::milliseconds kUntilThreadsSleep(2);
  const int fewest_rounds = own.is_quick() ? 7 : 3;
  const Clock::time_point start = Clock::now();
  for (int round = 0; round < fewest_rounds || seconds_since(start) < options.seconds; ++round) {
    own.time_once();
    // A data race, or state that is kept between calls, shows only now and then.
    if (round < kCheckedRounds && (round == 0 || own.is_quick() || kernel.uses_threads)) {
      if (const std::string fault = data.judge(outputs); !fault.empty())
        return {{"reason", detail::cat(kDataRace, "\n", fault)}};
    }
    if (kernel.uses_threads) std::this_thread::sleep_for(kUntilThreadsSleep);
    for (auto& [index, rival] : rivals) rival.time_once();
  }

  roofs.recheck(least_work(plans[0]), own.median_seconds());
  for (const auto& [index, rival] : rivals)
    roofs.recheck(least_work(plans[index]), rival.median_seconds());
  Json result = own.result(least_work(plans[0]), roofs);
  result["best_us"] = nullptr;
  for (const auto& [index, rival] : rivals) {
    engines[index].update(rival.result(least_work(plans[index]), roofs));
    if (result["best_us"].is_null() || engines[index]["median_us"] < result["best_us"])
      result["best_us"] = engines[index]["median_us"];
  }
  result["engines"] = engines;
  if (detail::host_threads(backend) > 0) {
    const auto repeats =
        static_cast<std::int64_t>(1 + 1000 / (result["median_us"].get<double>() + 0.01));
    samples = kernel.samples_of([&] { (void)kernel.run(arguments, repeats); });
  }
  return result;
}

}  // namespace kbay::cli
