#pragma once

#include <chrono>

#include "commands.hpp"

namespace kbay::cli {

/// A plan with its inputs on the backend.
struct Part {
  Plan plan;
  std::vector<Tensor> inputs{};
  bool is_whole = true;
};

using Outputs = std::vector<std::pair<std::string, Tensor>>;

/// The graph or model on the command line, planned.
struct Workload {
  Backend backend;
  /// A graph has one. A model has several if a size or a branch depends on computed values.
  std::vector<Part> parts{};
  double planning_seconds = 0;
  // These two are set for a model only.
  std::function<Outputs()> run_model{};
  std::vector<std::string> model_inputs{};

  /// For a command that works on one plan.
  [[nodiscard]] const Part& main_part() const;
};

enum class Inputs { from_files, random_where_missing, none };

Backend backend_for(const Runtime& runtime, const Options& options);
Workload load_workload(const Runtime& runtime, Options options, Inputs wanted);

/// Planned on cpu, with the model's weights and random inputs.
Part largest_part_of_model(const std::string& path, const Options& options);
/// The graph text of a GRAPH argument: the text itself, a .kb file, or a model's largest plan.
std::string graph_text(const std::string& argument, const Options& options);

/// Case-insensitive, as in the library. `ending` must be in lower case.
bool has_ending(std::string_view path, std::string_view ending);

using Clock = std::chrono::steady_clock;
inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace kbay::cli
