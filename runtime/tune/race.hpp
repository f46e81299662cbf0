#pragma once

#include "plan/choice.hpp"

namespace kbay::detail {

/// The cached result of autotuning one neighbourhood (a "race").
struct Result {
  /// The candidates that passed validation, the winner first. If empty, cost estimates decide.
  std::vector<Choice> ranking{};
  double seconds = 0;  ///< the winner's time
  /// Candidates that a filter excluded. If one is allowed later, the neighbourhood is tuned again.
  std::vector<Choice> absent{};
  std::vector<std::string> faulty{};  ///< engines that failed validation
};

struct Outcome {
  Result result{};
  std::vector<RaceEntrant> entrants{};
  bool ran_out_of_memory = false;
};

/// Validates and times every candidate first step for the neighbourhood. Throws if all are
/// rejected.
Outcome run_race(Planner& planner, const Region& neighbourhood);

}  // namespace kbay::detail
