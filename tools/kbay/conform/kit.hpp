// The checks of `kbay conform`, as a process that has loaded the plugin sees them.
#pragma once

#include <set>

#include "conform/sweep.hpp"

namespace kbay::conform {

struct Verdict {
  enum class Status { passed, failed, declined };

  Status status = Status::passed;
  std::string reason{};
  std::set<std::pair<std::string, std::string>> cells{};  ///< the ops and types that it speaks of

  static Verdict of_fault(std::string fault) {
    return {fault.empty() ? Status::passed : Status::failed, std::move(fault)};
  }
};

struct Item {
  std::string id;
  std::string title;
  std::function<Verdict()> run;
  bool computes = false;  ///< its passing shows that something is computed rightly
  /// If it runs a graph whose sizes may be changed: one of the user's, or a case of a defined op.
  std::optional<DrawnCase> resizable{};
};

/// What a device runs of the primitives.
struct Coverage {
  std::set<std::string> types;  ///< for which it runs any
  std::vector<std::string> declined_types;
  std::vector<std::string> missing;  ///< "op on type", among `types`
};

/// Whether every device has to run this op, on the dtypes that it takes.
bool is_required_primitive(std::string_view op);

struct Subject {
  Backend backend;
  Backend oracle;
  std::optional<Backend> against;
  std::vector<PluginStatus> plugins;  ///< whose engines are on trial
  std::optional<Coverage> coverage;   ///< if one of them provides the device
  std::shared_ptr<std::string> warnings;

  [[nodiscard]] bool owns(std::string_view engine) const {
    return std::ranges::any_of(
        plugins, [&](const PluginStatus& plugin) { return engine.starts_with(plugin.name + "/"); });
  }
};

/// The table of an extension of a plugin that is loaded, or null.
const void* extension_of(const PluginStatus& plugin, const char* name);

Coverage coverage_of(const Backend& backend);

/// Runs a graph on each of the subject's engines that makes an offer for it.
Verdict examine(const Subject& subject, const Case& row, Layout layout);
/// The same, but a graph that is not valid, or is far too large, is declined.
Verdict examine(const Subject& subject, const DrawnCase& drawn, bool limits_size);
/// The end of the name of an item that runs `drawn`.
std::string variant_of(const DrawnCase& drawn);

// The items refer to the subject.
void add_graph_items(std::vector<Item>& items, const Subject& subject, const std::string& group,
                     const std::vector<Case>& rows);
void add_own_graph_items(std::vector<Item>& items, const Subject& subject, const std::string& name,
                         const std::string& graph, std::uint64_t seed);
void add_device_items(std::vector<Item>& items, const Subject& subject,
                      const PluginStatus& provider);
void add_op_items(std::vector<Item>& items, const Subject& subject, const PluginStatus& plugin);

struct Request {
  std::string target;  ///< a plugin's file, or a backend
  std::string against;
  RuntimeOptions runtime;
  std::vector<std::string> graphs;  ///< the user's, which take the place of all other cases
  std::uint64_t seed;
};

class Kit {
 public:
  /// Fails if the target does not load.
  explicit Kit(const Request& request);
  Kit(const Kit&) = delete;
  Kit& operator=(const Kit&) = delete;

  const Subject subject;
  std::vector<Item> items;
};

}  // namespace kbay::conform
