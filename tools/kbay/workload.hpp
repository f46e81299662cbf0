#pragma once

#include "commands.hpp"

namespace kbay::cli {

/// The graph on the command line, planned, with its inputs on the backend.
struct Workload {
  Backend backend;
  Plan plan;
  double planning_seconds = 0;
  std::vector<Tensor> inputs{};
};

enum class Inputs { from_files, random_where_missing, none };

Workload load_workload(const Runtime& runtime, const Options& options, Inputs wanted);

/// The graph text of a GRAPH argument, which is either the text itself or the path of a .kb file.
std::string graph_text(const std::string& argument);

/// Case-insensitive, as in the library. `ending` must be in lower case.
bool has_ending(std::string_view path, std::string_view ending);

}  // namespace kbay::cli
