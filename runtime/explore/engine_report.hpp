// Reports on a plan's internals. Exported only for the `kbay` command, and not part of the public
// API.
#pragma once

#include <kbay/backend.hpp>
#include <nlohmann/json.hpp>

#include "explore/cost.hpp"

namespace kbay::detail {

using Report = nlohmann::ordered_json;

/// A plan, with the candidate engines for each of its steps. A "contest" is one distinct engine
/// choice in the plan, with its candidates. docs/explore.md describes the reports.
class KBAY_API EngineReport {
 public:
  /// Converts a code listing to text, and may change its language. Returning "" omits the listing.
  using Translate = std::function<std::string(std::string& language, std::string bytes)>;
  /// Receives a function that runs an engine once, and returns the code that it saw executing.
  using Observe = std::function<std::string(const std::function<void()>& run)>;

  EngineReport(const Backend& backend, const Graph& graph, const PlanOptions& options);
  EngineReport(const EngineReport&) = delete;
  EngineReport& operator=(const EngineReport&) = delete;
  ~EngineReport();

  [[nodiscard]] const Plan& plan() const;
  /// The steps, the graph drawing, the contests and the engines. This runs no kernel.
  [[nodiscard]] Report outline() const;
  /// The code listings, by language, for all steps of the engine with this index in the outline.
  [[nodiscard]] Report code(std::size_t engine, const Translate& translate) const;
  [[nodiscard]] Work work(std::size_t engine) const;
  /// Checks some engines of one contest for correctness, and times them interleaved. Returns the
  /// updated report fields of each.
  [[nodiscard]] Report measure(const std::vector<std::size_t>& engines, double seconds,
                               const Observe& observe) const;

 private:
  /// The graph as it was written, and then after each pass that changed it.
  [[nodiscard]] Report graphs_by_pass() const;

  struct Data;
  std::unique_ptr<Data> data_;
};

/// Nodes with their `label`, `type`, `step`, `line` and `inputs`.
Report drawing_of(const Plan& plan);

}  // namespace kbay::detail
