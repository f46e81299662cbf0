#include "tune/race.hpp"

#include <chrono>

#include "base/access.hpp"
#include "tune/subgraph.hpp"
#include "tune/validation.hpp"

namespace kbay::detail {
namespace {

using Status = Candidate::Status;

constexpr std::size_t kFewestRounds = 7;
constexpr std::size_t kMostRounds = 101;

Candidates with_status(Candidates candidates, Status status) {
  std::erase_if(candidates,
                [&](const Candidate* candidate) { return candidate->status != status; });
  return candidates;
}

void time_interleaved(Candidates running, const ScratchTensors& scratch, double budget) {
  using Clock = std::chrono::steady_clock;
  std::int64_t bytes = 0;
  for (const Candidate* candidate : running)
    bytes = std::max(bytes, candidate->plan->workspace_bytes);
  Tensor workspace;
  std::map<const Candidate*, Runner> runners;
  for (Candidate* candidate : running) {
    candidate->attempt([&] {
      const std::shared_ptr<Device>& device = candidate->plan->device;
      if (!workspace) workspace = allocate_tensor(device, {DType::u8, {bytes}});
      device->synchronize(device->own_stream());
      runners.try_emplace(candidate, candidate->plan, scratch, workspace);
    });
  }

  const auto deadline = Clock::now() + std::chrono::duration<double>(budget);
  for (std::size_t round = 0;
       round < kMostRounds && (round < kFewestRounds || Clock::now() < deadline); ++round) {
    for (Candidate* candidate : running)
      candidate->attempt([&] { runners.at(candidate).time_once(candidate->timings); });
    running = with_status(running, Status::running);
    if (running.empty()) return;
    const Candidate* fastest = *std::ranges::min_element(running, {}, &Candidate::seconds);
    std::erase_if(running, [&](const Candidate* candidate) {
      return is_clearly_slower(candidate->timings, fastest->timings);
    });
    if (running.size() == 1) return;
    std::ranges::reverse(running);
  }
}

/// Sorts the winner first and the others by time. passed[0], the best by estimate, wins unless
/// another is clearly faster.
Candidates ranked(Candidates passed) {
  if (passed.size() < 2) return passed;
  const Candidate* winner = passed[0];
  for (const Candidate* challenger : passed) {
    if (clearly_beats(challenger->timings, winner->timings)) winner = challenger;
  }
  std::ranges::stable_sort(passed, {}, [&](const Candidate* candidate) {
    return candidate == winner ? 0 : candidate->seconds();
  });
  return passed;
}

void validate_and_time(Planner& planner, const Candidates& candidates,
                       const TuningSubgraph& subgraph) {
  const Standalone alone(subgraph.region);
  const Backend reference = planner.backend->oracle();
  std::optional<ScratchTensors> scratch;
  for (Candidate* candidate : candidates) {
    candidate->attempt([&] {
      candidate->timings.clear();
      candidate->plan = planner.trial(*Access::data(alone.graph),
                                      subgraph.renumbered(candidate->choice), candidate->banned);
      if (!scratch) scratch.emplace(subgraph.region, alone, *candidate->plan);
    });
  }
  const auto check = [&](Candidates checked, RandomInputs noise) {
    checked = with_status(checked, Status::running);
    if (checked.empty()) return;
    // Running out of memory for the random inputs rejects all candidates.
    checked[0]->attempt([&] { scratch->fill(noise); });
    for (Candidate* other : checked) other->reject(checked[0]->status, checked[0]->rejection);
    validate(checked, *scratch, subgraph.sample, reference);
  };

  check(candidates, RandomInputs::normal);
  if (const Candidates checked = with_status(candidates, Status::running); checked.size() > 1)
    time_interleaved(checked, *scratch, planner.options.race_seconds);
  // This check runs after the timing, so it also catches an engine that is correct only on its
  // first runs.
  check(candidates, RandomInputs::positive);
  // Check NaN and infinities only for untrusted engines. The parity tests cover the built-in ones.
  Candidates third_party = with_status(candidates, Status::running);
  std::erase_if(third_party, [](const Candidate* candidate) {
    return candidate->priority == Priority::trusted ||
           !std::ranges::all_of(candidate->plan->steps,
                                [](const Step& step) { return step.info.exact_specials; });
  });
  check(third_party, RandomInputs::special);
}

/// The failure may come from a later step, so the candidate gets one retry with other engines for
/// those steps.
bool reinstate(Candidate& candidate) {
  if (candidate.status != Status::faulty || !candidate.plan) return false;
  for (const Step& step : candidate.plan->steps) {
    if (step.info.engine != candidate.choice.engine) candidate.banned.push_back(step.info.engine);
  }
  if (!candidate.banned.empty()) candidate.reject(Status::running, "");
  return !candidate.banned.empty();
}

/// Returns the candidates that pass validation, the winner first.
Candidates run_tier(Planner& planner, const Candidates& candidates,
                    const TuningSubgraph& subgraph) {
  validate_and_time(planner, candidates, subgraph);
  std::map<Candidate*, std::string> reinstated;
  for (Candidate* candidate : candidates) {
    if (const std::string rejection = candidate->rejection; reinstate(*candidate))
      reinstated[candidate] = rejection;
  }
  if (!reinstated.empty()) validate_and_time(planner, candidates, subgraph);
  for (const auto& [candidate, rejection] : reinstated) {
    if (candidate->status == Status::unsupported) candidate->reject(Status::faulty, rejection);
  }
  const Candidates passed = with_status(candidates, Status::running);
  // If there was not enough memory to tune, candidates not found faulty keep their estimated order.
  return passed.empty() ? with_status(candidates, Status::out_of_memory) : ranked(passed);
}

RaceEntrant report(const Candidate& candidate) {
  RaceEntrant told{.seconds = candidate.seconds(), .rejection = candidate.rejection};
  if (!candidate.plan) told.steps.push_back({candidate.choice.engine, candidate.choice.knobs});
  for (std::size_t i = 0; candidate.plan && i < candidate.plan->steps.size(); ++i)
    told.steps.push_back(candidate.plan->steps[i].info);
  return told;
}

void log_rejection(const Planner& planner, const Candidate& candidate, const Region& region) {
  const Device& device = *planner.backend->device;
  device.host().log(candidate.status == Status::unsupported ? LogLevel::info : LogLevel::warning,
                    cat(candidate.name(), " is out of the race for ", region.describe(0), ": ",
                        candidate.rejection, "\n  ",
                        command_for("plan --tune", region, *planner.backend, planner.options,
                                    candidate.choice.engine.empty() ? "" : candidate.name())));
}

}  // namespace

Outcome run_race(Planner& planner, const Region& neighbourhood) {
  const Device& device = *planner.backend->device;
  Outcome outcome;
  Result& result = outcome.result;
  std::vector<Candidate> all = find_candidates(planner, neighbourhood, result.absent);
  // Explicitly named engines compete only with each other. Last-resort engines are tried only if
  // all others are rejected.
  std::map<Priority, Candidates> tiers;
  for (Candidate& candidate : all)
    tiers[candidate.priority == Priority::third_party ? Priority::trusted : candidate.priority]
        .push_back(&candidate);

  std::vector<RaceEntrant> rejected;
  std::vector<std::string> reasons;
  for (const auto& [priority, candidates] : tiers) {
    std::set<int> covered;
    for (const Candidate* candidate : candidates)
      covered.insert(candidate->choice.nodes.begin(), candidate->choice.nodes.end());
    const TuningSubgraph subgraph(neighbourhood, covered);
    if (subgraph.sample.work() > kMostOracleWork) {
      device.host().log(LogLevel::warning, cat(subgraph.region.describe(0),
                                               " is too large to check, and is not raced"));
      return outcome;
    }
    for (const Candidate* candidate : run_tier(planner, candidates, subgraph)) {
      if (result.ranking.empty()) result.seconds = candidate->seconds();
      result.ranking.push_back(candidate->choice);
      if (candidate->is_running()) outcome.entrants.push_back(report(*candidate));
    }
    for (const Candidate* candidate : candidates) {
      if (candidate->is_running()) continue;
      log_rejection(planner, *candidate, subgraph.region);
      rejected.push_back(report(*candidate));
      reasons.push_back(cat(candidate->name(), ": ", candidate->rejection));
      outcome.ran_out_of_memory |= candidate->status == Status::out_of_memory;
      if (candidate->status == Status::faulty) result.faulty.push_back(candidate->choice.engine);
    }
    if (!result.ranking.empty() || (priority == Priority::named && !result.faulty.empty())) break;
  }
  if (result.ranking.empty() && !all.empty()) {
    std::ranges::copy(planner.engines.propose(neighbourhood).refusals, std::back_inserter(reasons));
    fail(ErrorCode::unsupported, "no engine on ", device.name(), " passes the check for ",
         neighbourhood.describe(0), ":\n  ", join(reasons, "\n  "));
  }
  if (outcome.entrants.empty() && outcome.ran_out_of_memory)
    device.host().log(LogLevel::warning,
                      cat("there is no memory to race ", neighbourhood.describe(0),
                          ", so its engine is not checked"));
  std::ranges::copy(rejected, std::back_inserter(outcome.entrants));
  outcome.ran_out_of_memory |= planner.engines.ran_out_of_memory;
  return outcome;
}

}  // namespace kbay::detail
