#include "explore/step_table.hpp"

#include <numeric>

#include "base/message.hpp"

namespace kbay::cli {

Json profile_steps(const Plan& plan, std::span<const Tensor> inputs, double seconds, Roofs& roofs) {
  const std::vector<double> times = detail::seconds_by_step(plan, inputs, seconds);
  const std::vector<detail::Work> works = detail::work_by_step(plan);
  const std::vector<std::vector<int>> lines = detail::lines_by_step(plan);
  Json steps = Json::array();
  for (std::size_t i = 0; const StepInfo& step : plan.steps()) {
    Json& entry = steps.emplace_back(to_json(step));
    entry.update({{"lines", lines[i]},
                  {"median_us", times[i] * 1e6},
                  {"flops", works[i].flops},
                  {"bytes", works[i].bytes},
                  {"dtype", to_string(works[i].dtype)}});
    roofs.recheck(works[i], times[i]);
    ++i;
  }
  place_steps(steps, plan, roofs);
  return steps;
}

void place_steps(Json& steps, const Plan& plan, Roofs& roofs) {
  const std::vector<detail::Work> works = detail::work_by_step(plan);
  for (std::size_t i = 0; i < steps.size(); ++i)
    steps[i].update(place_on(roofs.over(works[i]), steps[i]["median_us"].get<double>() / 1e6));
}

std::vector<std::size_t> slowest_first(const Json& steps) {
  std::vector<std::size_t> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(
      order, {}, [&](std::size_t i) { return std::pair(-steps[i]["median_us"].get<double>(), i); });
  return order;
}

std::string step_table(const Json& steps, std::size_t most_rows) {
  using detail::cat;
  constexpr std::size_t kLongestOps = 48;
  double total = 0;
  for (const Json& step : steps) total += step["median_us"].get<double>();
  Rows rows{{"Step", "Time", "Share", "FLOPs", "Bytes", "Of the roof", "Engine", "Ops"}};
  for (const std::size_t i : slowest_first(steps)) {
    if (rows.size() > most_rows) break;
    const Json& step = steps[i];
    const std::string ops = detail::join(step["ops"].get<std::vector<std::string>>(), " ");
    rows.push_back(
        {cat(i + 1), describe_time(step["median_us"]),
         formatted("%.1f%%", total > 0 ? 100 * step["median_us"].get<double>() / total : 0),
         with_prefix(step["flops"], ""), with_prefix(step["bytes"], "B"), describe_place(step),
         step["engine"],
         ops.size() > kLongestOps ? ops.substr(0, ops.rfind(' ', kLongestOps)) + " ..." : ops});
  }
  return as_table(rows);
}

}  // namespace kbay::cli
