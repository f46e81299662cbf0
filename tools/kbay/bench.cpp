#include "print.hpp"
#include "workload.hpp"

namespace kbay::cli {

int bench(const Options& options) {
  const Workload work = load_workload(options, true);
  const double microseconds = work.plan.median_seconds(work.inputs, options.seconds) * 1e6;
  const std::vector<StepInfo> steps = work.plan.steps();
  if (options.json) {
    Json listed = Json::array();
    for (const StepInfo& step : steps) listed.push_back(to_json(step));
    print_json({{"backend", work.backend.name()},
                {"median_us", microseconds},
                {"cache", "off"},
                {"workspace_bytes", work.plan.workspace_bytes()},
                {"steps", listed}});
    return 0;
  }
  std::printf("%s: %.3f us (median, warm), %lld bytes of workspace\n", work.backend.name().c_str(),
              microseconds, static_cast<long long>(work.plan.workspace_bytes()));
  for (std::size_t i = 0; i < steps.size(); ++i)
    std::printf("  %zu. %s\n", i + 1, describe(steps[i]).c_str());
  return 0;
}

}  // namespace kbay::cli
