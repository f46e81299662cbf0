// Schedules the cases of a sweep. It loads no plugin, and the caller reports each case's result.
#pragma once

#include <deque>
#include <optional>

#include "conform/families.hpp"
#include "conform/trial.hpp"

namespace kbay::conform {

/// A graph with all that is needed to run it again.
struct DrawnCase {
  std::string graph;
  Layout layout = Layout::dense;
  bool planted = false;
  std::uint64_t seed = 0;  ///< for the random inputs
  Choices choices{};       ///< the layout's, and then the family's

  /// Regenerates the graph and the layout from other choices, keeping the data settings.
  [[nodiscard]] DrawnCase redrawn(const Family& family, const Choices& others) const;
};

/// The first of DrawnCase::choices.
std::int64_t choice_of(Layout layout);

struct SweepOptions {
  std::uint64_t seed = 0;
  std::int64_t rounds = 1;
  std::size_t every = 1;
};

/// Each family starts with a probe, which tries many shapes. A family gets its rounds of cases only
/// if an engine accepts one of them.
class Sweep {
 public:
  struct Ticket {
    std::size_t family;
    std::int64_t number;  ///< 0 is the probe
    int attempt = 0;
  };

  Sweep(std::vector<Family> families, const SweepOptions& options);
  /// Keeps only the case of this name, if there is one.
  void restrict_to(const std::string& id);

  std::optional<Ticket> next();
  [[nodiscard]] const Family& family(const Ticket& ticket) const {
    return families_[ticket.family];
  }
  [[nodiscard]] std::string id(const Ticket& ticket) const;
  [[nodiscard]] DrawnCase draw(const Ticket& ticket) const;

  /// Call this after a case was declined. Returns false if it has no attempts left.
  bool retry(const Ticket& ticket);
  /// Call this after a case has run. `goes_on` says whether its family's further cases should run.
  void follow_up(const Ticket& ticket, bool goes_on);
  /// The number of pending first-round cases, not counting those that a probe may still add.
  [[nodiscard]] std::size_t left() const;

 private:
  [[nodiscard]] bool is_kept(const Ticket& ticket) const;

  std::vector<Family> families_;
  SweepOptions options_;
  std::deque<Ticket> urgent_;  // probes and retries
  std::deque<Ticket> turns_;   // the next case of each supported family
  bool is_restricted_ = false;
};

}  // namespace kbay::conform
