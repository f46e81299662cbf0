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

/// Best first. An offer with a better priority wins regardless of its cost estimate.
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
  double saving = 0;  ///< seconds saved compared with running each node alone at the roofline
  int variant = 0;    ///< distinguishes offers with the same engine, knobs and nodes

  [[nodiscard]] std::string name() const { return cat(plugin->status.name, "/", engine); }
  /// The offer's name in the syntax of PlanOptions::engines.
  [[nodiscard]] std::string selector() const {
    return knobs.empty() ? name() : cat(name(), ":", knobs);
  }
  [[nodiscard]] bool has(std::uint32_t note) const { return (notes & note) != 0; }
  /// `region` must be the region that the offer was made for.
  [[nodiscard]] StepInfo info(const Region& region) const;
};

/// Validates and converts a plugin's offer. Throws with the reason if it is invalid.
Offer read_offer(const kbay_offer& raw, const Plugin& plugin, const Region& region);

}  // namespace kbay::detail
