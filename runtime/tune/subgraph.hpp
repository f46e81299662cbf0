// Who runs in a race, and over what.
#pragma once

#include "tune/candidate.hpp"

namespace kbay::detail {

constexpr double kMostOracleWork = 3e7;  // some seconds

/// The offers for the neighbourhood and for node 0 alone, and the decomposition, in the order of
/// their estimates. So the first is the incumbent.
std::vector<Candidate> find_candidates(Planner& planner, const Region& neighbourhood,
                                       std::vector<Choice>& absent);

/// The nodes that some candidates race for.
struct TuningSubgraph {
  std::vector<int> nodes;  ///< the neighbourhood's
  Region region;
  Sample sample;

  TuningSubgraph(const Region& neighbourhood, const std::set<int>& covered)
      : nodes(covered.begin(), covered.end()), region(neighbourhood.subset(nodes)), sample(region) {
    sample.thin_out({});
  }

  [[nodiscard]] Choice renumbered(Choice choice) const {
    for (int& node : choice.nodes)
      node = static_cast<int>(std::ranges::find(nodes, node) - nodes.begin());
    return choice;
  }
};

}  // namespace kbay::detail
