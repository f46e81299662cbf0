#pragma once

#include "commands.hpp"

namespace kbay::cli {

/// The graph on the command line, planned, with its inputs on the backend.
struct Workload {
  Runtime runtime;
  Backend backend;
  Plan plan;
  std::vector<Tensor> inputs;
};

Workload load_workload(const Options& options, bool fill_with_noise);

/// In either case, like the library. `ending` is in lower case.
bool has_ending(std::string_view path, std::string_view ending);

}  // namespace kbay::cli
