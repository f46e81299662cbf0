#pragma once

#include "loader/device.hpp"
#include "loader/errata.hpp"
#include "loader/job.hpp"

namespace kbay::detail {

/// A device with the plugins that offer engines for it.
struct BackendData {
  std::shared_ptr<Device> device;
  std::vector<Plugin> plugins;
  Errata errata{};
  std::vector<Plugin> oracle_plugins{};  ///< loaded on demand, since most plans need no reference
  std::optional<Job> job{};              ///< for a backend from Ranks
  std::shared_ptr<const BackendData> fallback{};

  /// The backend "reference". This works even after the Runtime is destroyed.
  [[nodiscard]] Backend oracle() const;
};

/// Like Runtime::backend, but a name without an index selects device `turn` modulo the device
/// count.
Backend backend_round_robin(const Runtime& runtime, std::string_view name, int turn);

}  // namespace kbay::detail
