// What the sweep draws its graphs from.
#pragma once

#include <functional>

#include "conform/draw.hpp"

namespace kbay::conform {

/// One op, or one usual fusion, on one dtype.
struct Family {
  std::string name;
  std::function<std::string(Draw&)> graph;  ///< which need not be valid for every draw
};

std::vector<Family> builtin_families();

/// A given graph with other sizes. Sizes that are equal in it stay equal.
struct Resizable {
  explicit Resizable(std::string graph);

  std::string operator()(Draw& draw) const;
  /// Those that give the graph as it is.
  [[nodiscard]] Choices own_choices() const;

  std::string text;
  std::vector<std::int64_t> sizes;  ///< the distinct ones of its inputs, the largest first
};

}  // namespace kbay::conform
