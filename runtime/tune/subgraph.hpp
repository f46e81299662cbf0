// The autotuning candidates, and the subgraph on which they are compared.
#pragma once

#include "tune/candidate.hpp"

namespace kbay::detail {

constexpr double kMostOracleWork = 3e7;  // a few seconds of reference computation

/// The offers for the neighbourhood and for node 0 alone, plus the decomposition, ordered by cost
/// estimate. The first is the default, which the others have to beat.
std::vector<Candidate> find_candidates(Planner& planner, const Region& neighbourhood,
                                       std::vector<Choice>& absent);

/// The union of the nodes that a set of candidates covers.
struct TuningSubgraph {
  std::vector<int> nodes;  ///< indices into the neighbourhood
  Region region;
  Sample sample;

  TuningSubgraph(const Region& neighbourhood, const std::set<int>& covered)
      : nodes(covered.begin(), covered.end()), region(neighbourhood.subset(nodes)), sample(region) {
    sample.subsample({});
  }

  [[nodiscard]] Choice renumbered(Choice choice) const {
    for (int& node : choice.nodes)
      node = static_cast<int>(std::ranges::find(nodes, node) - nodes.begin());
    return choice;
  }
};

}  // namespace kbay::detail
