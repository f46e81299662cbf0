#include "explore/step_advice.hpp"

#include "base/message.hpp"

namespace kbay::cli {
namespace {

using detail::cat;

std::string advice_for(const Json& step) {
  constexpr double kNearTheRoof = 0.6;
  constexpr double kShortMicroseconds = 2;
  const std::string bound = step["bound"];
  const bool multiplies = std::ranges::any_of(step["ops"], [](const std::string& op) {
    return op.find("matmul") != std::string::npos || op.starts_with("conv");
  });
  if (step["engine"].get<std::string>().starts_with("reference/"))
    return "No fast engine takes it. `kbay explore` shows why each one declines.";
  if (step["ops"] == Json{"copy"})
    return "It only changes a layout. Avoid the transposition or reshape before it, or declare "
           "the strides that the data has.";
  if (step["roofline"].is_null()) return "Its work depends on the data, so it has no roof.";
  if (step["median_us"] < kShortMicroseconds)
    return "It is so short that calling it is much of the cost. Give each run more work.";
  const std::string place =
      cat("It reaches ", formatted("%.0f%%", 100 * step["roofline"].get<double>()), " of the ",
          bound, " roof");
  if (step["roofline"] < kNearTheRoof)
    return cat(place, ", so a better kernel may exist. ",
               multiplies ? "Declare weights `const`, so that they are packed once; try" : "Try",
               " --tune, or write one with `kbay try`.");
  if (bound == "arithmetic")
    return place +
           ", so only less arithmetic, or a dtype with faster instructions, would gain much.";
  return cat(place, ", so it has to move fewer bytes: ",
             multiplies ? "store the weights in 16 bits, quantize them, or run a larger batch."
                        : "use a 16-bit dtype.");
}

}  // namespace

Json advice_for_slowest(const Json& steps, bool names_lines) {
  constexpr std::size_t kMostKinds = 3;
  struct Kind {
    std::vector<std::size_t> steps;
    double microseconds = 0;
  };
  std::map<Json, Kind> by_work;
  double total = 0;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Json& step = steps[i];
    Kind& kind = by_work[Json::array({step["engine"], step["ops"], step["flops"], step["bytes"]})];
    kind.steps.push_back(i + 1);
    kind.microseconds += step["median_us"].get<double>();
    total += step["median_us"].get<double>();
  }
  std::multimap<double, Kind, std::greater<>> by_time;
  for (const auto& [work, kind] : by_work) by_time.emplace(kind.microseconds, kind);
  Json slowest = Json::array();
  for (const auto& [microseconds, kind] : by_time) {
    if (slowest.size() == kMostKinds) break;
    const Json& step = steps[kind.steps[0] - 1];
    const std::string what = cat(
        "step ", kind.steps[0],
        kind.steps.size() > 1 ? cat(" and ", kind.steps.size() - 1, " like it") : "",
        names_lines && !step["lines"].empty() ? cat(", at line ", step["lines"][0].get<int>()) : "",
        ", ", step["engine"].get<std::string>(), ": ",
        detail::join(step["ops"].get<std::vector<std::string>>(), " "));
    slowest.push_back({{"steps", kind.steps},
                       {"what", what},
                       {"share", total > 0 ? microseconds / total : 0},
                       {"advice", advice_for(step)}});
  }
  return slowest;
}

}  // namespace kbay::cli
