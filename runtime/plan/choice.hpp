#pragma once

#include <set>

#include "graph/passes/passes.hpp"
#include "plan/plan_data.hpp"

namespace kbay::detail {

class Planner;

struct Advice {
  /// Choices to try first, before falling back on cost estimates.
  std::vector<Choice> ranking{};
  bool mandatory = false;             ///< if true, fail instead of falling back on cost estimates
  std::vector<std::string> banned{};  ///< engines that the fallback must not choose
};

/// A source of choices that override the cost estimates: autotuning, its cache, or a saved plan.
class Advisor {
 public:
  virtual ~Advisor() = default;
  virtual const Advice& advise(Planner& planner, const Region& neighbourhood, double progress) = 0;
};

struct Estimate {
  double seconds = 0;
  Priority priority = Priority::trusted;  ///< the worst priority of any step
  std::string failure{};                  ///< not empty if some node has no engine
};

/// Makes one plan, and the trial plans that it needs, which all share offers and kernels.
class Planner {
 public:
  Planner(std::shared_ptr<const BackendData> target, const PlanOptions& plan_options);

  /// Runs the graph passes first.
  std::shared_ptr<PlanData> plan(const Graph& graph, Advisor* advisor = nullptr);
  RewrittenGraph rewrite(const GraphData& graph, const AfterPass& after_pass = {});
  /// Plans a Standalone graph for autotuning. `first` is its first step, and any further steps are
  /// chosen by cost estimate from the engines that are not `banned`.
  std::shared_ptr<PlanData> trial(const GraphData& graph, const Choice& first,
                                  const std::vector<std::string>& banned);

  /// The estimated cost of decomposing node 0, a composite op.
  const Estimate& decomposition(const Region& neighbourhood);
  /// Whether the choice is available and passes the current filters.
  bool allows(const Region& neighbourhood, const Choice& choice);

  const std::shared_ptr<const BackendData> backend;
  const PlanOptions& options;
  Engines engines;

 private:
  bool is_offered(const Value& result);
  std::vector<DerivedInput> derive(const std::vector<FoldedConstant>& folded);

  std::unordered_map<std::string, Estimate> decompositions_;
};

}  // namespace kbay::detail
