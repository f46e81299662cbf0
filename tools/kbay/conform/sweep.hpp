// The order of a sweep's cases. It loads no plugin, and is told how each case went.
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
  std::uint64_t seed = 0;  ///< of its data
  Choices choices{};       ///< the layout's, and then the family's

  /// The same data for the graph and the layout that other choices give.
  [[nodiscard]] DrawnCase redrawn(const Family& family, const Choices& others) const;
};

/// The first of DrawnCase::choices.
std::int64_t choice_of(Layout layout);

struct SweepOptions {
  std::uint64_t seed = 0;
  std::int64_t rounds = 1;
  std::size_t every = 1;
};

/// Each family starts with a probe, which tries many shapes. Only one that an engine then serves
/// gets its rounds of cases.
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

  /// After the case was declined. False if it has had all its attempts.
  bool retry(const Ticket& ticket);
  /// After a case was run. Its family's further cases are now due, or no longer.
  void follow_up(const Ticket& ticket, bool goes_on);
  /// The cases of the first round that are due, not counting those that a probe may yet add.
  [[nodiscard]] std::size_t left() const;

 private:
  [[nodiscard]] bool is_kept(const Ticket& ticket) const;

  std::vector<Family> families_;
  SweepOptions options_;
  std::deque<Ticket> urgent_;  // probes and retries
  std::deque<Ticket> turns_;   // the next case of each family that is served
  bool is_restricted_ = false;
};

}  // namespace kbay::conform
