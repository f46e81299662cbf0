#include "tune/tuner.hpp"

#include <mutex>

#include "base/digest.hpp"
#include "tune/stored.hpp"

namespace kbay::detail {
namespace {

/// Concurrent autotuning runs would disturb each other's timings.
Mutex one_race_at_a_time;

std::string conditions_of(const Planner& planner) {
  const PlanOptions& options = planner.options;
  std::string text =
      cat(options.allow_tf32 ? "tf32 " : "", options.allow_int8 ? "int8 " : "",
          options.exact_specials ? "exact " : "", options.max_workspace_bytes.value_or(-1), " ",
          join(options.engines, " "), "\n");
  for (const auto& [name, value] : setting_of(*planner.backend))
    text += cat(name, "=", value, "\n");
  // Exclusions and errata also affect a candidate's later steps, and therefore its time.
  text += join(options.exclude, " ");
  std::set<std::string_view> errata;
  for (const Erratum& rule : planner.backend->errata) errata.insert(rule.digest);
  for (const std::string_view rules : errata) text += rules;
  // A third-party plugin may be rebuilt without a version change, and each build must be validated.
  for (const Plugin& plugin : planner.backend->plugins)
    text += plugin.shipped ? "" : plugin.file_stamp + "\n";
  return digest(text);
}

/// Looks up a cached result. Returns nullopt if it is missing or stale.
std::optional<Result> find_cached(Planner& planner, const Region& neighbourhood,
                                  const Entry& wanted) {
  const std::optional<std::string> text =
      planner.backend->device->host().cache().get(wanted.file_name());
  std::optional<Entry> entry = text ? Entry::from_text(*text) : std::nullopt;
  if (!entry || entry->graph != wanted.graph || entry->conditions != wanted.conditions)
    return std::nullopt;
  Result& result = entry->result;
  const auto is_allowed = [&](const Choice& choice) {
    return planner.allows(neighbourhood, choice);
  };
  if (std::ranges::any_of(result.absent, is_allowed)) return std::nullopt;
  if (result.ranking.empty()) return result;
  result.ranking.erase(result.ranking.begin(), std::ranges::find_if(result.ranking, is_allowed));
  return result.ranking.empty() ? std::nullopt : std::optional(result);
}

std::string summary_of(const Race& race) {
  std::vector<std::string> parts;
  for (const RaceEntrant& candidate : race.entrants) {
    std::vector<std::string> engines;
    for (const StepInfo& step : candidate.steps)
      engines.push_back(cat(step.engine, step.knobs.empty() ? "" : ":", step.knobs));
    parts.push_back(
        cat(join(engines, " + "), ": ",
            candidate.rejection.empty() ? cat(candidate.seconds, " s") : candidate.rejection));
  }
  return cat("race for ", race.op, "\n  ", join(parts, "\n  "));
}

}  // namespace

Tuner::Tuner(const Planner& planner) : conditions_(conditions_of(planner)) {
  if (!(planner.options.race_seconds >= 0))
    refuse("race_seconds is ", planner.options.race_seconds);
}

const Advice& Tuner::advise(Planner& planner, const Region& neighbourhood, double progress) {
  const auto [advice, added] = advice_.try_emplace(neighbourhood.key());
  if (!added || neighbourhood.nodes[0].op->is_collective) return advice->second;
  if (origin.cache == CacheUse::off) origin.cache = CacheUse::hit;
  const Device& device = *planner.backend->device;
  const Entry wanted{cat(device.name(), " (", device.info().description, ")"),
                     text_of(neighbourhood), conditions_};
  std::optional<Result> result = find_cached(planner, neighbourhood, wanted);
  if (!result) result = race(planner, neighbourhood, wanted, progress);
  return advice->second = {.ranking = result->ranking, .banned = result->faulty};
}

Result Tuner::race(Planner& planner, const Region& neighbourhood, Entry entry, double progress) {
  const Host& host = planner.backend->device->host();
  std::unique_lock lock(one_race_at_a_time);
  if (std::optional<Result> meanwhile = find_cached(planner, neighbourhood, entry))
    return *meanwhile;
  origin.cache = CacheUse::miss;
  const Outcome outcome = run_race(planner, neighbourhood);
  entry.result = outcome.result;
  try {
    if (!outcome.ran_out_of_memory) host.cache().put(entry.file_name(), entry.to_text());
  } catch (const Error& error) {
    if (!std::exchange(warned_, true))
      host.log(LogLevel::warning, cat("races are not kept on disk: ", error.what()));
  }
  lock.unlock();

  if (outcome.entrants.empty()) return entry.result;
  ++origin.races;
  const Race report{neighbourhood.describe(0), outcome.entrants, progress};
  host.log(LogLevel::info, summary_of(report));
  if (planner.options.on_race) planner.options.on_race(report);
  return entry.result;
}

}  // namespace kbay::detail
