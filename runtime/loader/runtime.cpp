// Loads plugins, and assembles backends from them.
#include <charconv>
#include <mutex>
#include <set>

#include "base/access.hpp"
#include "base/message.hpp"
#include "graph/defined_ops.hpp"
#include "loader/absent.hpp"
#include "loader/backend.hpp"

namespace kbay {

using namespace detail;

class detail::Registry {
 public:
  explicit Registry(const RuntimeOptions& options)
      : host_(std::make_shared<Host>(options)),
        errata_(application_errata(options, *host_)),
        plugins_(find_plugins(options.plugin_paths)) {
    std::erase_if(plugins_, [](const Plugin& plugin) { return plugin.is_for_ranks(); });
    for (const Plugin& plugin : plugins_) {
      if (plugin.tried) {
        warn_about(plugin);
        continue;
      }
      add_op_source(plugin.op_namespace(), plugin.status.path, [plugin] {
        Plugin copy = plugin;
        copy.load();
        return copy.status.reason;
      });
    }
  }

  Backend backend(std::string_view name, int turn) {
    const std::scoped_lock lock(mutex_);
    const std::string preferred = environment("KBAY_BACKEND");
    if (name == "auto" && !preferred.empty()) name = preferred;
    return name == "auto" ? automatic(turn) : named(name, turn);
  }

  std::vector<BackendStatus> backends() {
    const std::scoped_lock lock(mutex_);
    std::set<std::string> devices = device_names();
    devices.insert("cuda");  // "auto" looks for it, so its absence needs a reason too
    std::vector<BackendStatus> found;
    for (const std::string& device : devices) {
      for (int index = 0, count = 1; index < count; ++index) {
        try {
          count = device_count(device);
          const Backend opened = open(device, index);
          found.push_back({opened.name(), true, "", opened.description()});
        } catch (const Error& error) {
          found.push_back({count > 1 ? cat(device, ":", index) : device, false, error.what()});
        }
      }
    }
    return found;
  }

  std::vector<PluginStatus> plugins() {
    const std::scoped_lock lock(mutex_);
    for (const std::string& device : device_names()) load(device);
    std::vector<PluginStatus> statuses;
    for (const Plugin& plugin : plugins_) statuses.push_back(plugin.status);
    return statuses;
  }

  Backend absent(const std::string& architecture) {
    const std::scoped_lock lock(mutex_);
    std::vector<std::string> reasons;
    for (const std::string& device : device_names()) {
      if (const std::optional<BackendData> found =
              describe_absent(host_, load(device), architecture, reasons)) {
        auto data = std::make_shared<BackendData>(*found);
        data->errata = errata_for(device, data->plugins);
        return Access::make<Backend>(std::move(data));
      }
    }
    fail(ErrorCode::unavailable, "no plugin that is loaded knows the architecture ",
         quote(architecture), reasons.empty() ? "" : ": ", join(reasons, "; "));
  }

 private:
  [[nodiscard]] std::set<std::string> device_names() const {
    std::set<std::string> names;
    for (const Plugin& plugin : plugins_) {
      if (!plugin.status.device.empty()) names.insert(plugin.status.device);
    }
    return names;
  }

  void warn_about(const Plugin& plugin) const {
    host_->log(LogLevel::warning,
               cat("plugin ", plugin.status.path, " is not loaded: ", plugin.status.reason));
  }

  void load_with_errata(Plugin& plugin) {
    plugin.load();
    if (!plugin.status.loaded || plugin.table.errata == nullptr) return;
    try {
      plugin_errata_[plugin.status.path] =
          parse_errata(plugin.table.errata, "the plugin " + plugin.status.name, *host_);
    } catch (const Error& error) {
      plugin.status.loaded = false;
      plugin.status.reason = error.what();
    }
  }

  Errata errata_for(const std::string& device, const std::vector<Plugin>& plugins) {
    Errata all = errata_;
    if (device == "cuda") std::ranges::copy(cudnn_errata(*host_), std::back_inserter(all));
    for (const Plugin& plugin : plugins)
      std::ranges::copy(plugin_errata_[plugin.status.path], std::back_inserter(all));
    // Drop rules for other plugins, so that cpu does not scan the rules for cuda.
    std::erase_if(all, [&](const Erratum& rule) {
      return std::ranges::none_of(plugins, [&](const Plugin& plugin) {
        return rule.engine.starts_with(plugin.status.name);
      });
    });
    return all;
  }

  /// Loads the device's plugins, and returns those that loaded successfully.
  std::vector<Plugin> load(const std::string& device) {
    std::vector<Plugin> loaded;
    for (Plugin& plugin : plugins_) {
      if (plugin.status.device != device) continue;
      if (!plugin.tried) load_with_errata(plugin);
      for (const Plugin& earlier : loaded) {
        if (!plugin.status.loaded) break;
        const bool same_name = earlier.status.name == plugin.status.name;
        if (!same_name && !(earlier.device_api && plugin.device_api)) continue;
        plugin.status.loaded = false;
        plugin.status.reason =
            cat(earlier.status.path, " already ", same_name ? "has the name " : "provides ",
                quote(same_name ? plugin.status.name : device));
      }
      if (plugin.status.loaded) loaded.push_back(plugin);
    }
    return loaded;
  }

  Plugin provider(const std::string& device) {
    for (const Plugin& plugin : load(device)) {
      if (plugin.device_api) return plugin;
    }
    std::vector<std::string> reasons;
    for (const Plugin& plugin : plugins_) {
      if (plugin.status.device == device && !plugin.status.loaded) {
        reasons.push_back(cat(plugin.status.path, " is not loaded: ", plugin.status.reason));
      }
    }
    if (reasons.empty()) {
      const std::set<std::string> names = device_names();
      reasons.push_back(cat("no plugin kbay-", device, ".so provides it; there are plugins for: ",
                            names.empty() ? "nothing" : join({names.begin(), names.end()}, ", ")));
    }
    fail(ErrorCode::unavailable, "backend ", quote(device),
         " is unavailable: ", join(reasons, "; "));
  }

  int device_count(const std::string& device) {
    std::int32_t count = 0;
    PluginError error;
    error.check(provider(device).device_api->count(&count, error.get()),
                cat("backend ", quote(device), " is unavailable"));
    if (count < 1)
      fail(ErrorCode::unavailable, "backend ", quote(device), " is unavailable: it has no device");
    return count;
  }

  Backend open(const std::string& device, int index) {
    if (const auto found = open_.find({device, index}); found != open_.end()) return found->second;
    const int count = device_count(device);
    if (index >= count) {
      fail(ErrorCode::unavailable, "backend '", device, ":", index,
           "' is unavailable: the last is ", device, ":", count - 1);
    }
    // There is only one host, so its name needs no index.
    const bool bare = count == 1 && (device == "cpu" || device == "reference");
    auto data = std::make_shared<BackendData>();
    data->device = std::make_shared<Device>(host_, provider(device),
                                            bare ? device : cat(device, ":", index), index);
    data->plugins = load(device);
    data->errata = errata_for(device, data->plugins);
    for (const Plugin& plugin : plugins_) {
      if (plugin.status.device == "reference") data->oracle_plugins.push_back(plugin);
      if (plugin.status.device == device && !plugin.status.loaded) warn_about(plugin);
    }
    return open_.emplace(std::pair(device, index), Access::make<Backend>(std::move(data)))
        .first->second;
  }

  Backend named(std::string_view name, int turn) {
    const std::size_t colon = name.find(':');
    int index = 0;
    if (colon != std::string_view::npos) {
      const char* end = name.data() + name.size();
      const auto [stop, problem] = std::from_chars(name.data() + colon + 1, end, index);
      if (stop != end || problem != std::errc{}) index = -1;
    }
    if (index < 0 || colon == 0 || name.empty())
      refuse("backend ", quote(name), " is not NAME or NAME:INDEX");
    const std::string device(name.substr(0, colon));
    return open(device,
                colon == std::string_view::npos && turn > 0 ? turn % device_count(device) : index);
  }

  Backend automatic(int turn) {
    try {
      return named("cuda", turn);
    } catch (const Error& error) {
      // Report a bad errata file instead of silently falling back to the CPU.
      if (error.code() == ErrorCode::file) throw;
      host_->log(LogLevel::info, cat("auto: using cpu, because ", error.what()));
    }
    return open("cpu", 0);
  }

  std::shared_ptr<Host> host_;
  Errata errata_;
  Mutex mutex_;
  std::vector<Plugin> plugins_;
  std::map<std::string, Errata> plugin_errata_;
  std::map<std::pair<std::string, int>, Backend> open_;
};

Runtime::Runtime(const RuntimeOptions& options) : data_(std::make_shared<Registry>(options)) {}
Backend Runtime::backend(std::string_view name) const { return data_->backend(name, 0); }
std::vector<BackendStatus> Runtime::backends() const { return data_->backends(); }
std::vector<PluginStatus> Runtime::plugins() const { return data_->plugins(); }

Backend detail::backend_round_robin(const Runtime& runtime, std::string_view name, int turn) {
  return Access::data(runtime)->backend(name, turn);
}

Backend detail::absent_backend(const Runtime& runtime, const std::string& architecture) {
  return Access::data(runtime)->absent(architecture);
}

const std::string& Backend::name() const { return data_->device->name(); }
std::string Backend::description() const { return data_->device->info().description; }
void Backend::synchronize() const { data_->device->synchronize_thread(); }

std::string version() { return KBAY_VERSION; }

}  // namespace kbay
