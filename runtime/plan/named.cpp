#include "plan/named.hpp"

#include "plan/filter.hpp"

namespace kbay::detail {
namespace {

bool is_wanted(Planner& planner, const Region& region, const std::string& selector) {
  return std::ranges::any_of(planner.engines.propose(region).offers, [&](const Offer& offer) {
    return selects(selector, offer.name(), offer.knobs);
  });
}

}  // namespace

std::vector<int> without_named(Planner& planner, const Region& neighbourhood) {
  std::vector<std::string> waiting = planner.options.engines;
  std::erase_if(waiting, [&](const std::string& selector) {
    return is_wanted(planner, neighbourhood, selector);
  });
  if (waiting.empty()) return {};
  std::vector<int> kept{0};
  for (int node = 1; node < std::ssize(neighbourhood.nodes); ++node) {
    const Region alone = neighbourhood.subset({node});
    kept.push_back(node);
    if (!neighbourhood.is_closed(kept) ||
        std::ranges::any_of(waiting, [&](const std::string& selector) {
          return is_wanted(planner, alone, selector);
        }))
      kept.pop_back();
  }
  return kept.size() == neighbourhood.nodes.size() ? std::vector<int>() : kept;
}

void require_named_engines(const PlanData& plan, const Planner& planner) {
  constexpr std::size_t kMostReasons = 8;
  for (const std::string& selector : planner.options.engines) {
    if (std::ranges::any_of(plan.steps, [&](const Step& step) {
          return selects(selector, step.info.engine, step.info.knobs);
        }))
      continue;
    std::set<std::string> used;
    for (const Step& step : plan.steps) used.insert(step.info.engine);
    std::vector<std::string> reasons = planner.engines.refusals_of(selector);
    reasons.resize(std::min(reasons.size(), kMostReasons));
    refuse("engine ", quote(selector), " serves no step on ", plan.device->name(),
           "; the steps use: ", used.empty() ? "nothing" : join({used.begin(), used.end()}, ", "),
           reasons.empty() ? "" : "\n  ", join(reasons, "\n  "));
  }
}

// A selector with a slash gets no warning, since it may be meant for another backend.
void warn_of_idle_exclusions(const Planner& planner) {
  for (const std::string& selector : planner.options.exclude) {
    const auto is_meant = [&](const Plugin& plugin) {
      return plugin.status.name == selector.substr(0, selector.find(':'));
    };
    if (selector.find('/') != std::string::npos ||
        std::ranges::any_of(planner.backend->plugins, is_meant))
      continue;
    const Device& device = *planner.backend->device;
    device.host().log(LogLevel::warning,
                      cat("excluding ", quote(selector), " does nothing: ", device.name(),
                          " has no such plugin, and an engine is named PLUGIN/ENGINE"));
  }
}

}  // namespace kbay::detail
