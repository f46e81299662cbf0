#pragma once

#include "loader/backend.hpp"
#include "plan/region.hpp"

namespace kbay::detail {

struct LayoutRequest {
  int tensor = 0;
  Strides strides{};  ///< empty keeps the tensor's own
  std::int64_t alignment = 0;
  std::string packed_format{};
  std::int64_t packed_bytes = 0;
  std::int64_t packed_rank = 0;
};

/// An offer of a better standing wins whatever its estimate.
enum class Priority { named, trusted, third_party, last_resort };

struct Offer {
  const Plugin* plugin = nullptr;
  std::string engine{};  ///< without the plugin's name
  std::string knobs{};
  std::vector<int> nodes{};
  std::vector<LayoutRequest> layouts{};
  std::uint32_t notes = 0;
  int lane = 0;
  double seconds = 0;
  std::int64_t workspace_bytes = 0;
  Priority priority = Priority::trusted;
  double saving = 0;  ///< seconds, against running each of its nodes alone at the device's limits
  int variant = 0;    ///< among the offers with the same engine, knobs and nodes

  [[nodiscard]] std::string name() const { return cat(plugin->status.name, "/", engine); }
  /// As in PlanOptions::engines.
  [[nodiscard]] std::string selector() const {
    return knobs.empty() ? name() : cat(name(), ":", knobs);
  }
  [[nodiscard]] bool has(std::uint32_t note) const { return (notes & note) != 0; }
  /// `region` is the one that it was made for.
  [[nodiscard]] StepInfo info(const Region& region) const;
};

/// A plugin's offer, checked. Fails with what is wrong with it.
Offer read_offer(const kbay_offer& raw, const Plugin& plugin, const Region& region);

}  // namespace kbay::detail
