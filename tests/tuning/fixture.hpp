#pragma once

#include <kbay/plugin.h>

#include "plugins/arena.hpp"
#include "support/support.hpp"

namespace test {

using arena::Fault;

constexpr const char* kRelu = "x: f32[6,50]; y = relu(x)";

/// A fixture with the scripted "arena" device and its own cache folder.
struct ScriptedDevice {
  ScriptedDevice() { script = {}; }

  /// Each call opens a new Runtime, which simulates a new process.
  Backend open(RuntimeOptions options = {}) {
    options.plugin_paths = {plugin_path("arena")};
    if (!options.cache_folder) options.cache_folder = folder.path("cache");
    logged.emplace(options);
    return logged->runtime.backend("arena");
  }

  Plan tune(const std::string& text = kRelu, PlanOptions options = {}) {
    options.tune = true;
    options.race_seconds = seconds;
    return open().plan(Graph::parse(text), options);
  }

  std::string winner(const std::string& text = kRelu, const PlanOptions& options = {}) {
    return engines_of(tune(text, options))[0];
  }

  arena::Script& script =
      *static_cast<arena::Script*>(extension_of("arena/kbay-arena.so", arena::kScriptExtension));
  TemporaryFolder folder;
  std::optional<Logged> logged;
  double seconds = 0;  ///< the minimum number of autotuning rounds, on any machine
};

}  // namespace test
