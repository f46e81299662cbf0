// A replacement for the shipped "cpu" device that has no engines.
#include <array>
#include <kbay/sdk/engine.hpp>
#include <kbay/sdk/host_device.hpp>

namespace {

constexpr std::array<const kbay::sdk::Engine*, 0> kNoEngines{};
void describe(const kbay_host&, kbay_device_info&) {}

}  // namespace

const kbay_plugin* kbay_plugin_entry() {
  static constexpr kbay_plugin kPlugin = kbay::sdk::internal::make_plugin<kNoEngines>(
      "bare", "1", "cpu", kbay::sdk::host_device<describe>);
  return &kPlugin;
}
