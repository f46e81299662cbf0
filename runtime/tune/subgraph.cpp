#include "tune/subgraph.hpp"

namespace kbay::detail {

std::vector<Candidate> find_candidates(Planner& planner, const Region& neighbourhood,
                                       std::vector<Choice>& absent) {
  std::vector<const Offer*> offers;
  for (const Region& region : {neighbourhood, neighbourhood.subset({0})}) {
    const Answer& answer = planner.engines.propose(region);
    for (const Offer& offer : answer.offers) offers.push_back(&offer);
    for (const Offer& offer : answer.filtered) absent.push_back(Choice::of(offer));
  }
  std::ranges::stable_sort(offers,
                           [](const Offer* a, const Offer* b) { return is_better(*a, *b); });
  std::vector<Candidate> candidates;
  for (const Offer* offer : offers) {
    if (std::ranges::count(candidates, Choice::of(*offer), &Candidate::choice) == 0)
      candidates.push_back({Choice::of(*offer), offer->priority});
  }
  if (neighbourhood.nodes[0].op->decompose == nullptr) return candidates;
  const Estimate& parts = planner.decomposition(neighbourhood);
  // A decomposition that is too slow to win is tried only if all other candidates are rejected.
  const bool hopeless = !offers.empty() && parts.seconds > std::max(100 * offers[0]->seconds, 0.05);
  parts.failure.empty()
      ? candidates.push_back({{}, hopeless ? Priority::last_resort : parts.priority})
      : absent.push_back({});
  std::ranges::stable_sort(candidates, {}, &Candidate::priority);
  return candidates;
}

}  // namespace kbay::detail
