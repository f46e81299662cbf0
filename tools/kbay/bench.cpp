// The commands that show a plan: bench and plan.
#include "explore/inspection.hpp"
#include "print.hpp"
#include "workload.hpp"

namespace kbay::cli {
namespace {

/// Prints the plan, or with --json returns it.
Json show(const Workload& work, const Options& options, std::optional<double> microseconds) {
  constexpr const char* kCacheUses[] = {"off", "hit", "miss"};
  const PlanOrigin& origin = work.plan.origin();
  const char* cache = kCacheUses[static_cast<int>(origin.cache)];
  const std::vector<StepInfo> steps = work.plan.steps();
  const detail::PlanEstimate estimate = detail::estimate_of(work.plan);
  if (options.json) {
    Json json{{"backend", work.backend.name()}};
    if (microseconds) json["median_us"] = *microseconds;
    json.update({{"cache", cache},
                 {"races", origin.races},
                 {"replanned", origin.replanned},
                 {"passes", origin.rewrites},
                 {"planning_us", work.planning_seconds * 1e6},
                 {"workspace_bytes", work.plan.workspace_bytes()},
                 {"launches", estimate.launches},
                 {"estimated_bytes", estimate.bytes},
                 {"estimated_least_us", estimate.least_seconds * 1e6},
                 {"steps", Json::array()}});
    for (const StepInfo& step : steps) json["steps"].push_back(to_json(step));
    return json;
  }
  std::printf("%s: ", work.backend.name().c_str());
  if (microseconds) std::printf("%.3f us (median, warm), ", *microseconds);
  std::printf("%lld bytes of workspace, cache %s\n",
              static_cast<long long>(work.plan.workspace_bytes()), cache);
  for (std::size_t i = 0; i < steps.size(); ++i)
    std::printf("  %zu. %s\n", i + 1, describe(steps[i]).c_str());
  if (!origin.rewrites.empty()) std::printf("  %s\n", describe_passes(origin.rewrites).c_str());
  if (!options.arch.empty())
    std::printf(
        "  %s\n",
        describe_estimate(estimate.launches, estimate.bytes, estimate.least_seconds * 1e6).c_str());
  return {};
}

Json time_graph(const Runtime& runtime, const Options& options) {
  const Workload work = load_workload(runtime, options, Inputs::random_where_missing);
  const double microseconds = work.plan.median_seconds(work.inputs, options.seconds) * 1e6;
  if (!options.profile.empty()) work.plan.save_profile(options.profile, work.inputs);
  return show(work, options, microseconds);
}

/// Times every combination of the swept sizes' values, and adds the results to `runs`.
void sweep_sizes(const Runtime& runtime, Options options, Json& runs) {
  if (options.swept_sizes.empty()) {
    if (!options.json) {
      for (const auto& [name, size] : options.sizes)
        std::printf("%s=%lld ", name.c_str(), static_cast<long long>(size));
    }
    runs.push_back(time_graph(runtime, options));
    runs.back()["dims"] = options.sizes;
    return;
  }
  const auto swept = options.swept_sizes.extract(options.swept_sizes.begin());
  for (const std::int64_t size : swept.mapped()) {
    options.sizes[swept.key()] = size;
    sweep_sizes(runtime, options, runs);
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
    throw UsageError("--profile is for one run, and --dim asks for several");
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
  if (!options.output.empty()) work.plan.save(options.output);
  const Json json = show(work, options, std::nullopt);
  if (options.json) print_json(json);
  return 0;
}

}  // namespace kbay::cli
