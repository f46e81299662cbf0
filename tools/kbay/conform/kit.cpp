#include "conform/kit.hpp"

#include <dlfcn.h>
#include <kbay/plugin.h>

#include <filesystem>
#include <mutex>

#include "base/message.hpp"
#include "conform/guard_pages.hpp"

namespace kbay::conform {
namespace {

using detail::refuse;

PluginStatus status_of_file(const Runtime& runtime, const std::string& path) {
  std::error_code problem;
  if (!std::filesystem::is_regular_file(path, problem))
    refuse("'", path, "' is not a plugin's file: ", problem ? problem.message() : "it is a folder");
  for (const PluginStatus& plugin : runtime.plugins()) {
    if (!std::filesystem::equivalent(plugin.path, path, problem)) continue;
    if (!plugin.loaded) refuse("it is not loaded: ", plugin.reason);
    return plugin;
  }
  refuse("it is not found");
}

TestTarget open_subject(const Request& request) {
  const bool is_file =
      request.target.ends_with(".so") || request.target.find('/') != std::string::npos;
  const auto warnings = std::make_shared<std::string>();
  RuntimeOptions options = request.runtime;
  options.log_level = LogLevel::warning;
  options.log = [warnings, mutex = std::make_shared<std::mutex>()](LogLevel,
                                                                   std::string_view message) {
    const std::scoped_lock lock(*mutex);
    warnings->append(message).append("\n");
  };
  if (is_file) options.plugin_paths.push_back(request.target);
  const Backend oracle = Runtime(options).backend("reference");
  options.allocator = guard_page_allocator();
  const Runtime runtime(options);

  std::vector<PluginStatus> plugins;
  if (is_file) plugins.push_back(status_of_file(runtime, request.target));
  const Backend backend = runtime.backend(is_file ? plugins[0].device : request.target);
  const std::string device = backend.name().substr(0, backend.name().find(':'));
  for (const PluginStatus& plugin : runtime.plugins()) {
    if (plugin.device != device) continue;
    // The target file is searched first, so it has shadowed the other plugin of the same name.
    if (is_file && plugin.reason.find("already has the name") != std::string::npos &&
        std::filesystem::path(plugin.path).filename() !=
            std::filesystem::path(request.target).filename())
      refuse("it has the name '", plugin.name, "', as ", plugin.path, " does");
    const bool is_fallback = plugin.name == "reference" && device != "reference";
    if (!is_file && plugin.loaded && !is_fallback) plugins.push_back(plugin);
  }

  TestTarget subject{backend, oracle, {}, plugins, {}, warnings};
  if (!request.against.empty()) subject.against = runtime.backend(request.against);
  const bool is_device = !is_file || extension_of(plugins[0], KBAY_DEVICE_EXTENSION) != nullptr;
  if (is_device && subject.against && subject.against->name() == backend.name())
    refuse("both sides are ", backend.name(), ": a backend cannot be compared with itself");
  if (is_device) subject.coverage = coverage_of(backend);
  return subject;
}

}  // namespace

const void* extension_of(const PluginStatus& plugin, const char* name) {
  void* const library = dlopen(plugin.path.c_str(), RTLD_NOW | RTLD_LOCAL);
  const kbay_plugin& table =
      *reinterpret_cast<decltype(&kbay_plugin_entry)>(dlsym(library, "kbay_plugin_entry"))();
  return table.size <= offsetof(kbay_plugin, extension) || table.extension == nullptr
             ? nullptr
             : table.extension(name);
}

Kit::Kit(const Request& request) : subject(open_subject(request)) {
  for (int number = 0; const std::string& graph : request.graphs)
    add_own_graph_items(items, subject, detail::cat("graph-", ++number), graph, request.seed);
  if (!request.graphs.empty()) return;
  for (const PluginStatus& plugin : subject.plugins) {
    if (extension_of(plugin, KBAY_DEVICE_EXTENSION) != nullptr)
      add_device_items(items, subject, plugin);
    add_op_items(items, subject, plugin);
    const auto* const own =
        static_cast<const kbay_cases_api*>(extension_of(plugin, KBAY_CASES_EXTENSION));
    for (int i = 0; own != nullptr && own->graphs[i] != nullptr; ++i)
      add_own_graph_items(items, subject, detail::cat(plugin.name, "-", i + 1), own->graphs[i],
                          request.seed);
  }
  add_graph_items(items, subject, "edge", edge_cases());
  add_graph_items(items, subject, "table", cases());
}

}  // namespace kbay::conform
