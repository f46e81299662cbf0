#pragma once

#include "loader/device.hpp"
#include "plan/region.hpp"

namespace kbay::detail {

struct LayoutRequest {
  int tensor = 0;
  Strides strides{};  ///< empty keeps the tensor's own
  std::int64_t alignment = 0;
  std::string packed_format{};
  std::int64_t packed_bytes = 0;
};

/// An offer of a better standing wins whatever its estimate.
enum class Standing { named, trusted, third_party, last_resort };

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
  Standing standing = Standing::trusted;
  double saving = 0;  ///< seconds, against running each of its nodes alone at the device's limits

  [[nodiscard]] std::string name() const { return cat(plugin->status.name, "/", engine); }
  [[nodiscard]] bool has(std::uint32_t note) const { return (notes & note) != 0; }
};

struct Answer {
  std::vector<Offer> offers;          ///< the best first
  std::vector<std::string> refusals;  ///< "plugin/engine: reason"
};

/// A built step, which plans share.
struct Kernel {
  std::shared_ptr<Device> device;
  kbay_plugin table{};
  std::string name;
  kbay_kernel* handle = nullptr;
  std::int64_t workspace_bytes = 0;
};

/// Whether a name in PlanOptions::engines means this engine.
bool selects(std::string_view selector, std::string_view engine);

/// Asks a backend's plugins for offers and kernels, and remembers the answers for one plan.
class Engines {
 public:
  Engines(const BackendData& backend, const PlanOptions& options);

  const Answer& propose(const Region& neighbourhood);
  std::shared_ptr<const Kernel> build(const Offer& offer, const Region& step);

 private:
  struct Collector;

  const BackendData& backend_;
  const PlanOptions& options_;
  kbay_target target_;
  std::unordered_map<std::string, Answer> answers_;
  std::unordered_map<std::string, std::shared_ptr<const Kernel>> kernels_;
};

}  // namespace kbay::detail
