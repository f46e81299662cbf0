// The checks of `kbay conform`. They run in a child process that has loaded the plugin.
#pragma once

#include <set>

#include "conform/sweep.hpp"

namespace kbay::conform {

struct Verdict {
  enum class Status { passed, failed, declined };

  Status status = Status::passed;
  std::string reason{};
  std::set<std::pair<std::string, std::string>> cells{};  ///< the (op, dtype) pairs that it covers

  static Verdict of_fault(std::string fault) {
    return {fault.empty() ? Status::passed : Status::failed, std::move(fault)};
  }
};

struct Item {
  std::string id;
  std::string title;
  std::function<Verdict()> run;
  bool computes = false;  ///< whether passing it shows that a result is numerically correct
  /// Set if its graph can be resized: one of the user's graphs, or a test case of a custom op.
  std::optional<DrawnCase> resizable{};
};

/// Which primitive ops a device supports.
struct Coverage {
  std::set<std::string> types;  ///< the dtypes for which it runs at least one primitive
  std::vector<std::string> declined_types;
  std::vector<std::string> missing;  ///< "op on type", among `types`
};

/// Whether every device has to run this op, on the dtypes that it takes.
bool is_required_primitive(std::string_view op);

struct TestTarget {
  Backend backend;
  Backend oracle;
  std::optional<Backend> against;
  std::vector<PluginStatus> plugins;  ///< the plugins under test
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
Verdict examine(const TestTarget& subject, const Case& row, Layout layout);
/// As above, but an invalid or far too large graph is declined.
Verdict examine(const TestTarget& subject, const DrawnCase& drawn, bool limits_size);
/// The suffix for the name of an item that runs `drawn`.
std::string variant_of(const DrawnCase& drawn);

// The items keep references to `subject`, which must outlive them.
void add_graph_items(std::vector<Item>& items, const TestTarget& subject, const std::string& group,
                     const std::vector<Case>& rows);
void add_own_graph_items(std::vector<Item>& items, const TestTarget& subject,
                         const std::string& name, const std::string& graph, std::uint64_t seed);
void add_device_items(std::vector<Item>& items, const TestTarget& subject,
                      const PluginStatus& provider);
void add_op_items(std::vector<Item>& items, const TestTarget& subject, const PluginStatus& plugin);

struct Request {
  std::string target;  ///< a plugin's file, or a backend
  std::string against;
  RuntimeOptions runtime;
  std::vector<std::string> graphs;  ///< the user's graphs, which replace all other cases
  std::uint64_t seed;
};

class Kit {
 public:
  /// Fails if the target does not load.
  explicit Kit(const Request& request);
  Kit(const Kit&) = delete;
  Kit& operator=(const Kit&) = delete;

  const TestTarget subject;
  std::vector<Item> items;
};

}  // namespace kbay::conform
