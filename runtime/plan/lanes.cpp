// Synchronization between streams (lanes). A step on a side stream first waits for the main stream,
// lane 0, and so also for everything that the main stream has waited for. What remains to be
// computed is where the main stream must wait for a side stream.
#include <array>

#include "plan/plan_data.hpp"

namespace kbay::detail {

std::vector<int> schedule_lanes(PlanData& plan) {
  using PerLane = std::array<int, KBAY_MAX_LANES>;
  PerLane never;
  never.fill(kNone);
  struct Uses {
    PerLane write;
    PerLane any;
  };
  std::vector<Uses> uses(plan.storages.size(), {never, never});
  std::array<std::deque<int>, KBAY_MAX_LANES> running;
  const auto count = static_cast<int>(plan.steps.size());
  std::vector<int> running_until(count);

  // Makes the main stream wait, before step `now`, for the steps of `lane` up to `needed`.
  const auto join = [&](int lane, int needed, int now, std::vector<int>& waits) {
    std::deque<int>& steps = running[lane];
    if (steps.empty() || steps.front() > needed) return;
    waits.push_back(plan.steps[needed].event = plan.events++);
    for (; !steps.empty() && steps.front() <= needed; steps.pop_front())
      running_until[steps.front()] = now - 1;
  };

  for (int now = 0; now < count; ++now) {
    Step& step = plan.steps[now];
    PerLane needed = never;
    for (std::size_t i = 0; i < step.operands.size(); ++i) {
      if (step.operands[i].storage == kNone) continue;
      Uses& past = uses[step.operands[i].storage];
      const bool writes = step.region.tensors[i].escapes;
      for (int lane = 1; lane < KBAY_MAX_LANES; ++lane)
        needed[lane] = std::max(needed[lane], (writes ? past.any : past.write)[lane]);
      past.any[step.info.lane] = now;
      if (writes) past.write[step.info.lane] = now;
    }
    for (int lane = 1; lane < KBAY_MAX_LANES; ++lane) {
      if (lane != step.info.lane) join(lane, needed[lane], now, step.waits);
    }
    running_until[now] = now;
    if (step.info.lane != 0) running[step.info.lane].push_back(now);
    plan.lanes = std::max(plan.lanes, step.info.lane + 1);
  }
  for (int lane = 1; lane < KBAY_MAX_LANES; ++lane) {
    if (!running[lane].empty()) join(lane, running[lane].back(), count, plan.final_waits);
  }
  return running_until;
}

}  // namespace kbay::detail
