// The commands that show a plan: bench and plan.
#include "explore/inspection.hpp"
#include "explore/step_table.hpp"
#include "print.hpp"
#include "workload.hpp"

namespace kbay::cli {
namespace {

/// The figures of all parts together.
struct Totals {
  explicit Totals(const std::vector<Part>& parts) {
    for (const auto& [plan, inputs, is_whole] : parts) {
      origin.cache = std::max(origin.cache, plan.origin().cache);
      origin.races += plan.origin().races;
      origin.replanned += plan.origin().replanned;
      for (const auto& [pass, count] : plan.origin().rewrites) origin.rewrites[pass] += count;
      std::ranges::copy(plan.steps(), std::back_inserter(steps));
      const detail::PlanEstimate own = detail::estimate_of(plan);
      estimate.launches += own.launches;
      estimate.bytes += own.bytes;
      estimate.least_seconds += own.least_seconds;
      workspace_bytes = std::max(workspace_bytes, plan.workspace_bytes());
    }
  }

  PlanOrigin origin;
  std::vector<StepInfo> steps;
  detail::PlanEstimate estimate{};
  std::int64_t workspace_bytes = 0;
};

/// Prints the plan, or with --json returns it.
Json show(const Workload& work, const Options& options, std::optional<double> microseconds,
          const Json& profile = {}) {
  constexpr const char* kCacheUses[] = {"off", "hit", "miss"};
  const auto [origin, steps, estimate, workspace_bytes] = Totals(work.parts);
  const char* cache = kCacheUses[static_cast<int>(origin.cache)];
  if (options.json) {
    Json json{{"backend", work.backend.name()}};
    if (microseconds) json["median_us"] = *microseconds;
    json.update({{"cache", cache},
                 {"races", origin.races},
                 {"replanned", origin.replanned},
                 {"passes", origin.rewrites},
                 {"planning_us", work.planning_seconds * 1e6},
                 {"workspace_bytes", workspace_bytes},
                 {"launches", estimate.launches},
                 {"estimated_bytes", estimate.bytes},
                 {"estimated_least_us", estimate.least_seconds * 1e6},
                 {"steps", Json::array()}});
    if (work.run_model) json["parts"] = work.parts.size();
    for (const StepInfo& step : steps) json["steps"].push_back(to_json(step));
    if (!profile.is_null()) json["steps"] = profile;
    return json;
  }
  std::printf("%s: ", work.backend.name().c_str());
  if (microseconds) std::printf("%.3f us (median, warm), ", *microseconds);
  std::printf("%lld bytes of workspace, cache %s\n", static_cast<long long>(workspace_bytes),
              cache);
  if (!profile.is_null()) std::fputs(step_table(profile).c_str(), stdout);
  for (std::size_t i = 0; profile.is_null() && i < steps.size(); ++i)
    std::printf("  %zu. %s\n", i + 1, describe(steps[i]).c_str());
  if (work.parts.size() > 1)
    std::printf("  in %zu plans, because sizes or branches depend on data\n", work.parts.size());
  if (!origin.rewrites.empty()) std::printf("  %s\n", describe_passes(origin.rewrites).c_str());
  if (!options.arch.empty())
    std::printf(
        "  %s\n",
        describe_estimate(estimate.launches, estimate.bytes, estimate.least_seconds * 1e6).c_str());
  return {};
}

/// By the host's clock, because part of the work is on the host.
double median_model_seconds(const Workload& work, double budget) {
  std::vector<double> times;
  for (const Clock::time_point first = Clock::now();
       times.size() < 3 || seconds_since(first) < budget;) {
    const Clock::time_point start = Clock::now();
    work.run_model();
    times.push_back(seconds_since(start));
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

Json time_graph(const Runtime& runtime, const Options& options) {
  const Workload work = load_workload(runtime, options, Inputs::random_where_missing);
  const bool is_one_plan = work.parts.size() == 1 && work.parts[0].is_whole;
  const double seconds =
      is_one_plan ? work.parts[0].plan.median_seconds(work.parts[0].inputs, options.seconds)
                  : median_model_seconds(work, options.seconds);
  if (!options.profiles) return show(work, options, seconds * 1e6);
  if (!options.profile.empty()) {
    const Part& part = work.main_part();
    part.plan.save_profile(options.profile, part.inputs);
  }
  Roofs roofs(work.backend, options.plan);
  if (roofs.is_busy()) std::fprintf(stderr, "kbay: warning: %s\n", kBusyWarning);
  const double share = options.seconds / static_cast<double>(work.parts.size());
  Json by_part = Json::array();
  for (const Part& part : work.parts)
    by_part.push_back(profile_steps(part.plan, part.inputs, share, roofs));
  Json profile = Json::array();
  for (std::size_t i = 0; i < work.parts.size(); ++i) {
    // A later part may have raised the roofs.
    place_steps(by_part[i], work.parts[i].plan, roofs);
    profile.insert(profile.end(), by_part[i].begin(), by_part[i].end());
  }
  return show(work, options, seconds * 1e6, profile);
}

/// A model's weights go into a file beside the plan, to be given with the other inputs.
void save_plan(const Workload& work, const std::string& path) {
  if (work.parts.size() != 1 || !work.parts[0].is_whole)
    throw Error(
        ErrorCode::unsupported,
        "the model cannot be saved as one plan, because its sizes or branches depend on data; "
        "--tune keeps its choices in the cache instead");
  const auto& [plan, inputs, is_whole] = work.parts[0];
  NamedTensors weights;
  for (std::size_t i = 0; work.run_model && i < inputs.size(); ++i) {
    const std::string& name = plan.inputs()[i].name;
    if (std::ranges::count(work.model_inputs, name) == 0) weights[name] = inputs[i];
  }
  if (!weights.empty()) {
    const std::string beside = path.substr(0, path.rfind('.')) + ".weights.safetensors";
    save_tensors(beside, weights);
    std::fprintf(stderr, "kbay: the weights are in '%s'; give that file with the inputs\n",
                 beside.c_str());
  }
  plan.save(path);
}

/// Times every combination of the swept sizes' values, and adds the results to `runs`.
void sweep_sizes(const Runtime& runtime, Options options, Json& runs) {
  for (const auto& sizes : swept_combinations(options)) {
    options.sizes = sizes;
    if (!options.json) {
      for (const auto& [name, size] : sizes)
        std::printf("%s=%lld ", name.c_str(), static_cast<long long>(size));
    }
    runs.push_back(time_graph(runtime, options));
    runs.back()["dims"] = sizes;
  }
}

}  // namespace

int bench(const Options& options) {
  const Runtime runtime = runtime_for(options);
  Json json;
  if (options.swept_sizes.empty()) {
    json = time_graph(runtime, options);
  } else if (options.profile.empty()) {
    sweep_sizes(runtime, options, json["runs"]);
  } else {
    throw UsageError("--profile FILE is for one run, and --dim asks for several");
  }
  if (options.json) print_json(json);
  return 0;
}

int plan(const Options& options) {
  if (!options.output.empty() && !has_ending(options.output, ".json"))
    throw UsageError("-o '" + options.output + "': the name has to end in .json");
  if (!options.arch.empty() && (options.plan.tune || !options.output.empty()))
    throw UsageError("--arch plans for a GPU that is not here, so it cannot be tuned or saved");
  const Workload work = load_workload(runtime_for(options), options, Inputs::none);
  if (!options.output.empty()) save_plan(work, options.output);
  const Json json = show(work, options, std::nullopt);
  if (options.json) print_json(json);
  return 0;
}

}  // namespace kbay::cli
