#pragma once

#include "plan/offer.hpp"

namespace kbay::detail {

struct Answer {
  std::vector<Offer> offers;          ///< the best first
  std::vector<Offer> filtered;        ///< those that the options or the errata rule out
  std::vector<std::string> refusals;  ///< "plugin/engine: reason", for those too
};

/// A built step, which plans share.
struct Kernel {
  std::shared_ptr<Device> device;
  kbay_plugin table{};
  std::string name;
  kbay_kernel* handle = nullptr;
  std::int64_t workspace_bytes = 0;
};

/// An offer, named so that another process can find it again.
struct Choice {
  std::vector<int> nodes{0};  ///< in the neighbourhood
  std::string engine{};       ///< empty for the decomposition of node 0
  std::string knobs{};
  int variant = 0;

  static Choice of(const Offer& offer) {
    return {offer.nodes, offer.name(), offer.knobs, offer.variant};
  }
  bool operator==(const Choice&) const = default;
};

inline bool is_better(const Offer& a, const Offer& b) {
  return a.priority != b.priority ? a.priority < b.priority : a.saving > b.saving;
}

/// Asks a backend's plugins for offers and kernels, and remembers the answers for one plan.
class Engines {
 public:
  Engines(const BackendData& backend, const PlanOptions& options);

  const Answer& propose(const Region& neighbourhood) { return ask(neighbourhood, ""); }
  /// The offer that a choice names, as made for the choice's nodes alone. Null if it is no longer
  /// made, or is ruled out.
  const Offer* find(const Region& neighbourhood, const Choice& choice);
  std::shared_ptr<const Kernel> build(const Offer& offer, const Region& step);

  /// Why the engines that `selector` names were of no use, so far.
  [[nodiscard]] std::vector<std::string> refusals_of(std::string_view selector) const;

  bool ran_out_of_memory = false;  ///< in some propose, whose offers may be missing

 private:
  struct Collector;

  /// `engine` may be empty, for all.
  const Answer& ask(const Region& region, const std::string& engine);
  void log(const Region& region, const Answer& answer) const;

  const BackendData& backend_;
  const PlanOptions& options_;
  kbay_target target_;
  std::unordered_map<std::string, Answer> answers_;
  std::unordered_map<std::string, std::shared_ptr<const Kernel>> kernels_;
};

}  // namespace kbay::detail
