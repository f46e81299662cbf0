// The graph generators of the randomized shape sweep.
#pragma once

#include <functional>

#include "conform/draw.hpp"

namespace kbay::conform {

/// One op, or one usual fusion, on one dtype.
struct Family {
  std::string name;
  std::function<std::string(Draw&)> graph;  ///< may give an invalid graph for some draws
};

std::vector<Family> builtin_families();

/// Generates variants of a given graph with other sizes. Sizes that are equal in it stay equal.
struct Resizable {
  explicit Resizable(std::string graph);

  std::string operator()(Draw& draw) const;
  /// The choices that reproduce the original graph.
  [[nodiscard]] Choices own_choices() const;

  std::string text;
  std::vector<std::int64_t> sizes;  ///< the distinct sizes of its inputs, the largest first
};

}  // namespace kbay::conform
