// What the kbay command shows of a plan's insides. It is exported for that command alone, and is no
// part of the interface.
#pragma once

#include <kbay/backend.hpp>
#include <nlohmann/json.hpp>

namespace kbay::detail {

using Report = nlohmann::ordered_json;

/// A plan, with every engine that could have had each of its steps. A contest is one of the plan's
/// distinct choices. docs/explore.md describes the reports.
class KBAY_API EngineReport {
 public:
  /// Turns a listing into text, and may change its language. "" leaves it out.
  using Translate = std::function<std::string(std::string& language, std::string bytes)>;
  /// Is given a call that runs an engine once, and returns the code that it saw running.
  using Observe = std::function<std::string(const std::function<void()>& run)>;

  EngineReport(const Backend& backend, const Graph& graph, const PlanOptions& options);
  EngineReport(const EngineReport&) = delete;
  EngineReport& operator=(const EngineReport&) = delete;
  ~EngineReport();

  [[nodiscard]] const Plan& plan() const;
  /// The steps, a drawing, the contests and the engines. Nothing has run.
  [[nodiscard]] Report outline() const;
  /// By language, for all the steps of the engine at this place in the outline.
  [[nodiscard]] Report code(std::size_t engine, const Translate& translate) const;
  /// Checks some engines of one contest, and times them in turn. Gives what changes for each.
  [[nodiscard]] Report measure(const std::vector<std::size_t>& engines, double seconds,
                               const Observe& observe) const;

 private:
  struct Data;
  std::unique_ptr<Data> data_;
};

/// Nodes with their `label`, `type`, `step` and `inputs`.
Report drawing_of(const Plan& plan);

}  // namespace kbay::detail
