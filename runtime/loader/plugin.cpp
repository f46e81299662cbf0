#include "loader/plugin.hpp"

#include <dlfcn.h>

#include <set>

#include "base/message.hpp"
#include "graph/defined_ops.hpp"
#include "host/host.hpp"

namespace kbay::detail {
namespace {

namespace fs = std::filesystem;

template <class... Parts>
[[noreturn]] void reject(const Parts&... parts) {
  fail(ErrorCode::plugin, parts...);
}

/// The DEVICE in kbay-DEVICE.so or kbay-DEVICE-ANYTHING.so, or empty.
std::string device_in_name(const fs::path& path) {
  constexpr std::string_view kPrefix = "kbay-";
  const std::string stem = path.stem().string();
  if (path.extension() != ".so" || !stem.starts_with(kPrefix)) return "";
  return stem.substr(kPrefix.size(), stem.find('-', kPrefix.size()) - kPrefix.size());
}

// Resolved when libkbay is loaded, since its path may be relative to the working directory then.
const char anchor = 0;
const fs::path& shipped_folder() {
  static const auto* const folder = [] {
    Dl_info self{};
    dladdr(&anchor, &self);
    std::error_code ignored;
    return new fs::path(fs::weakly_canonical(self.dli_fname, ignored).parent_path() / "kbay");
  }();
  return *folder;
}
[[maybe_unused]] const fs::path& resolved_at_load = shipped_folder();

class Search {
 public:
  void add(const fs::path& path, bool shipped = false) {
    std::error_code problem;
    if (!fs::is_directory(path, problem)) return add_file(path, shipped);
    std::set<fs::path> files;
    for (fs::directory_iterator entry(path, problem), end; !problem && entry != end;
         entry.increment(problem)) {
      if (!device_in_name(entry->path()).empty()) files.insert(entry->path());
    }
    if (problem) add_failure(path, problem.message());
    for (const fs::path& file : files) add_file(file, shipped);
  }

  void add_failure(const fs::path& path, const std::string& reason) {
    plugins_.push_back({.status = {.path = path.string(), .reason = reason}, .tried = true});
  }

  std::vector<Plugin> take() { return std::move(plugins_); }

 private:
  void add_file(const fs::path& path, bool shipped) {
    std::error_code problem;
    const fs::path real = fs::canonical(path, problem);
    if (problem) return add_failure(path, problem.message());
    const std::string device = device_in_name(path);
    if (device.empty())
      return add_failure(path, "a plugin is named kbay-DEVICE.so or kbay-DEVICE-NAME.so");
    if (!seen_.insert(real).second) return;
    shipped = shipped || real.parent_path() == shipped_folder();
    plugins_.push_back(
        {.status = {.path = fs::absolute(path).string(), .device = device}, .shipped = shipped});
  }

  std::vector<Plugin> plugins_;
  std::set<fs::path> seen_;
};

kbay_plugin read_table(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) reject(dlerror());
  auto* entry = reinterpret_cast<decltype(&kbay_plugin_entry)>(dlsym(library, "kbay_plugin_entry"));
  if (entry == nullptr) reject("it does not export kbay_plugin_entry");
  const kbay_plugin* written = entry();
  if (written == nullptr) reject("kbay_plugin_entry returned NULL");
  const kbay_plugin table = read_sized(*written);
  if (table.size >= offsetof(kbay_plugin, name) && table.abi_version != KBAY_ABI_VERSION) {
    reject("it was built for ABI version ", table.abi_version, ", and this runtime has version ",
           KBAY_ABI_VERSION);
  }
  if (written->size < offsetof(kbay_plugin, pack)) {
    reject("its table has ", written->size, " bytes, and needs at least ",
           offsetof(kbay_plugin, pack));
  }
  if (table.least_revision > KBAY_ABI_REVISION) {
    reject("it needs ABI version ", KBAY_ABI_VERSION, ".", table.least_revision,
           ", and this runtime has version ", KBAY_ABI_VERSION, ".", KBAY_ABI_REVISION);
  }
  if (table.name == nullptr || *table.name == '\0' || table.device == nullptr ||
      table.propose == nullptr || table.build == nullptr || table.run == nullptr ||
      table.destroy == nullptr) {
    reject("its table lacks one of name, device, propose, build, run and destroy");
  }
  return table;
}

bool all_set(auto... functions) { return ((functions != nullptr) && ...); }

bool is_complete(const kbay_device_api& api) {
  return all_set(api.count, api.open, api.close, api.allocate, api.release, api.upload,
                 api.download, api.create_stream, api.destroy_stream, api.synchronize,
                 api.create_event, api.destroy_event, api.record, api.wait, api.elapsed) &&
         (api.enter == nullptr) == (api.leave == nullptr);
}

bool is_complete(const kbay_replay_api& api) {
  return all_set(api.is_recording, api.begin, api.end, api.replay, api.destroy);
}

bool is_complete(const kbay_inspect_api& api) { return api.inspect != nullptr; }

bool is_complete(const kbay_ranks_api&) { return true; }

bool is_complete(const kbay_ops_api& api) {
  return api.op_count == 0 || (api.op_count > 0 && api.ops != nullptr &&
                               std::ranges::count(std::span(api.ops, api.op_count), nullptr) == 0);
}

template <class Api>
std::optional<Api> read_extension(const kbay_plugin& table, const char* name) {
  const void* written = table.extension == nullptr ? nullptr : table.extension(name);
  if (written == nullptr) return std::nullopt;
  const Api api = read_sized(*static_cast<const Api*>(written));
  if (!is_complete(api)) reject("its ", name, " table lacks a function");
  return api;
}

}  // namespace

void Plugin::load() {
  tried = true;
  try {
    table = read_table(status.path);
    std::error_code ignored;
    file_stamp = cat(fs::file_size(status.path, ignored), " ",
                     fs::last_write_time(status.path, ignored).time_since_epoch().count());
    status.name = table.name;
    status.version = text_or_empty(table.version);
    if (status.device != table.device) {
      reject("its file name says device ", quote(status.device), " and its table says ",
             quote(table.device));
    }
    device_api = read_extension<kbay_device_api>(table, KBAY_DEVICE_EXTENSION);
    if (!device_api && status.name == status.device)
      reject("the name ", quote(status.name), " belongs to the plugin that provides that device");
    if (status.name.find_first_of("/:") != std::string::npos)
      reject("its name holds a '/' or a ':'");
    replay_api = read_extension<kbay_replay_api>(table, KBAY_REPLAY_EXTENSION);
    inspect_api = read_extension<kbay_inspect_api>(table, KBAY_INSPECT_EXTENSION);
    ranks_api = read_extension<kbay_ranks_api>(table, KBAY_RANKS_EXTENSION);
    if (const auto api = read_extension<kbay_ops_api>(table, KBAY_OPS_EXTENSION))
      status.ops = define_ops(std::span(api->ops, api->op_count), op_namespace());
    status.loaded = true;
  } catch (const Error& error) {
    status.reason = error.what();
  }
}

std::string Plugin::op_namespace() const {
  std::string name = fs::path(status.path).stem().string();
  name.erase(0, name.find('-') + 1);
  name.erase(0, name.find('-') + 1);  // a device plugin's file has no second dash
  std::ranges::replace(name, '-', '_');
  return name;
}

std::string Plugin::libraries() const {
  return table.libraries == nullptr ? "" : text_or_empty(table.libraries());
}

std::string Plugin::library_version(std::string_view name) const {
  const std::string all = libraries();
  for (const std::string_view library : split(all, ',')) {
    if (library.starts_with(cat(name, "="))) return std::string(library.substr(name.size() + 1));
  }
  return "";
}

std::vector<Plugin> find_plugins(const std::vector<std::string>& paths) {
  Search search;
  for (const std::string& path : paths) search.add(path);
  const std::string listed = environment("KBAY_PLUGIN_PATH");
  // In PATH an empty entry means the working directory, but here it is ignored.
  for (const std::string_view entry : split(listed, ':')) search.add(entry);
  search.add(shipped_folder(), true);
  return search.take();
}

}  // namespace kbay::detail
