#pragma once

#include "plan/choice.hpp"
#include "tune/timing.hpp"

namespace kbay::detail {

/// One autotuning candidate. Offers fuse different sets of nodes, so to be comparable each
/// candidate is a small plan for the union of those sets.
struct Candidate {
  enum class Status { running, unsupported, out_of_memory, faulty };

  Choice choice;  ///< its first step
  Priority priority;
  std::vector<std::string> banned{};  ///< engines that its later steps must not use
  std::shared_ptr<const PlanData> plan{};
  std::vector<double> timings{};
  Status status = Status::running;
  std::string rejection{};

  [[nodiscard]] bool is_running() const { return status == Status::running; }
  [[nodiscard]] double seconds() const {
    return timings.empty() || !is_running() ? 0 : median(timings);
  }
  [[nodiscard]] std::string name() const {
    if (choice.engine.empty()) return "the decomposition";
    return choice.knobs.empty() ? choice.engine : cat(choice.engine, ":", choice.knobs);
  }

  void reject(Status end, std::string reason) {
    status = end;
    rejection = std::move(reason);
  }

  /// Runs `action` unless the candidate is already rejected, and rejects it if the action throws.
  template <class Action>
  void attempt(Action action) try {
    if (is_running()) action();
  } catch (const Error& error) {
    const Status other =
        error.code() == ErrorCode::unsupported ? Status::unsupported : Status::faulty;
    reject(error.code() == ErrorCode::out_of_memory ? Status::out_of_memory : other, error.what());
  } catch (const std::bad_alloc&) {
    reject(Status::out_of_memory, "out of memory");
  }
};

using Candidates = std::vector<Candidate*>;

}  // namespace kbay::detail
