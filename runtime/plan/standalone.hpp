// Extracts a region as a graph of its own, to autotune it, run it on another backend, or print it.
#pragma once

#include <kbay/options.hpp>

#include "loader/backend.hpp"
#include "plan/region.hpp"

namespace kbay::detail {

struct Standalone {
  explicit Standalone(const Region& region);

  /// Its inputs omit the axes along which the region's inputs are broadcast.
  Graph graph;
  std::vector<int> inputs;  ///< the region's tensor index for each graph input
  std::vector<int> outputs;
};

/// A kbay shell command that plans just this region. `selector` may be empty.
std::string command_for(std::string_view verb, const Region& region, const BackendData& backend,
                        const PlanOptions& options, const std::string& selector);

}  // namespace kbay::detail
