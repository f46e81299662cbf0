#pragma once

#include <set>

#include "graph/passes/passes.hpp"
#include "plan/plan_data.hpp"

namespace kbay::detail {

class Planner;

struct Advice {
  std::vector<Choice> ranking{};      ///< to try before the estimates have a say
  bool binding = false;               ///< they have none
  std::vector<std::string> banned{};  ///< engines that they may not choose
};

/// What knows better than the estimates: races, their cache, or a saved plan.
class Advisor {
 public:
  virtual ~Advisor() = default;
  virtual const Advice& advise(Planner& planner, const Region& neighbourhood, double progress) = 0;
};

struct Estimate {
  double seconds = 0;
  Priority priority = Priority::trusted;  ///< the worst among the steps
  std::string failure{};                  ///< not empty if some node has no engine
};

/// Makes one plan, and the trial plans that it needs, which all share offers and kernels.
class Planner {
 public:
  Planner(std::shared_ptr<const BackendData> target, const PlanOptions& wishes);

  /// Runs the graph passes first.
  std::shared_ptr<PlanData> plan(const GraphData& graph, Advisor* advisor = nullptr);
  /// For a Standalone: its first step is given, and the estimates choose any others, from
  /// the engines that are not `banned`.
  std::shared_ptr<PlanData> trial(const GraphData& graph, const Choice& first,
                                  const std::vector<std::string>& banned);

  /// Of node 0, a composite.
  const Estimate& decomposition(const Region& neighbourhood);
  /// Whether the choice could be used now.
  bool allows(const Region& neighbourhood, const Choice& choice);

  const std::shared_ptr<const BackendData> backend;
  const PlanOptions& options;
  Engines engines;

 private:
  std::vector<DerivedInput> derive(const std::vector<FoldedConstant>& folded);

  std::unordered_map<std::string, Estimate> decompositions_;
};

}  // namespace kbay::detail
