#include "loader/backend.hpp"

#include "base/access.hpp"
#include "base/message.hpp"

namespace kbay::detail {

Backend BackendData::oracle() const {
  for (Plugin plugin : oracle_plugins) {
    if (!plugin.tried) plugin.load();
    if (!plugin.status.loaded || !plugin.device_api) continue;
    // A separate, silent Host keeps the reference's many small plans out of the log.
    const RuntimeOptions quiet{.threads = 1,
                               .cache_folder = "",
                               .log_level = LogLevel::off,
                               .log = [](LogLevel, std::string_view) {}};
    auto opened = std::make_shared<Device>(std::make_shared<Host>(quiet), plugin, "reference", 0);
    return Access::make<Backend>(std::make_shared<BackendData>(BackendData{opened, {plugin}}));
  }
  fail(ErrorCode::unavailable,
       "checking results needs the plugin kbay-reference.so, which is not loaded");
}

}  // namespace kbay::detail
