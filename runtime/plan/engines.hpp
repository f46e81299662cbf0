#pragma once

#include "plan/offer.hpp"

namespace kbay::detail {

struct Answer {
  std::vector<Offer> offers;          ///< the best first
  std::vector<Offer> filtered;        ///< offers that the options or the errata rule out
  std::vector<std::string> refusals;  ///< "plugin/engine: reason", also for the filtered offers
};

/// A built step, which plans share.
struct Kernel {
  std::shared_ptr<Device> device;
  kbay_plugin table{};
  std::string name;
  kbay_kernel* handle = nullptr;
  std::int64_t workspace_bytes = 0;
};

/// Identifies an offer in a form that can be stored, and looked up again by another process.
struct Choice {
  std::vector<int> nodes{0};  ///< indices into the neighbourhood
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
  /// Finds the offer that `choice` identifies, by proposing for just the choice's nodes. Returns
  /// null if the engine does not make that offer, or it is filtered out.
  const Offer* find(const Region& neighbourhood, const Choice& choice);
  std::shared_ptr<const Kernel> build(const Offer& offer, const Region& step);

  /// The reasons collected so far why the engines that match `selector` were not usable.
  [[nodiscard]] std::vector<std::string> refusals_of(std::string_view selector) const;

  bool ran_out_of_memory = false;  ///< a propose call ran out of memory, so offers may be missing

 private:
  struct Collector;

  /// An empty `engine` asks all engines.
  const Answer& ask(const Region& region, const std::string& engine);
  void log(const Region& region, const Answer& answer) const;

  const BackendData& backend_;
  const PlanOptions& options_;
  kbay_target target_;
  std::unordered_map<std::string, Answer> answers_;
  std::unordered_map<std::string, std::shared_ptr<const Kernel>> kernels_;
};

}  // namespace kbay::detail
