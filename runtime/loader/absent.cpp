#include "loader/absent.hpp"

namespace kbay::detail {
namespace {

constexpr auto kSucceed = [](auto...) -> kbay_status { return KBAY_OK; };
constexpr auto kRefuse = [](auto...) -> kbay_status { return KBAY_UNAVAILABLE; };
constexpr auto kIgnore = [](auto...) {};

// A stub device. Allocation and upload succeed as no-ops, because planning uploads the literals.
constexpr kbay_device_api kNothing{sizeof kNothing, kSucceed, kSucceed, kIgnore,  kSucceed,
                                   kIgnore,         kSucceed, kRefuse,  kSucceed, kIgnore,
                                   kSucceed,        kRefuse,  kIgnore,  kRefuse,  kRefuse,
                                   kRefuse,         nullptr,  nullptr,  nullptr,  nullptr};

}  // namespace

std::optional<BackendData> describe_absent(const std::shared_ptr<Host>& host,
                                           std::vector<Plugin> plugins,
                                           const std::string& architecture,
                                           std::vector<std::string>& reasons) {
  const auto provider = std::ranges::find_if(plugins, [](const Plugin& plugin) {
    return plugin.device_api && plugin.inspect_api && plugin.inspect_api->describe != nullptr;
  });
  if (provider == plugins.end()) return std::nullopt;
  kbay_device_info info{};
  info.size = sizeof info;
  PluginError error;
  if (provider->inspect_api->describe(architecture.c_str(), &info, error.get()) != KBAY_OK) {
    if (*error.get()->message != '\0') reasons.emplace_back(error.get()->message);
    return std::nullopt;
  }
  provider->device_api = kNothing;
  provider->replay_api.reset();
  for (Plugin& plugin : plugins) {
    plugin.table.build = kSucceed;
    plugin.table.run = kRefuse;
    plugin.table.destroy = kIgnore;
  }
  const auto device = std::make_shared<Device>(host, *provider, provider->status.device, 0, info);
  return BackendData{device, std::move(plugins)};
}

}  // namespace kbay::detail
