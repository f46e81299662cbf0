#pragma once

#include <kbay/plugin.h>

#include <filesystem>
#include <kbay/runtime.hpp>

#include "base/abi.hpp"

namespace kbay::detail {

/// A plugin's file, and its table once it is loaded.
struct Plugin {
  PluginStatus status;
  bool shipped = false;  ///< bundled: installed next to libkbay
  bool tried = false;
  kbay_plugin table{};  ///< a copy, with fields that an older plugin lacks set to null
  std::optional<kbay_device_api> device_api{};
  std::optional<kbay_replay_api> replay_api{};
  std::optional<kbay_inspect_api> inspect_api{};
  std::optional<kbay_ranks_api> ranks_api{};
  std::string file_stamp{};  ///< the file's size and modification time when it was loaded

  /// Never throws: a failure goes into the status.
  void load();
  /// Only Ranks loads such a plugin, because MPI and NCCL are large and slow to load.
  [[nodiscard]] bool is_for_ranks() const { return status.path.ends_with("-ranks.so"); }
  /// The namespace of the ops that this plugin may define.
  [[nodiscard]] std::string op_namespace() const;
  /// As in kbay_plugin.libraries.
  [[nodiscard]] std::string libraries() const;
  /// Empty if it uses no such library.
  [[nodiscard]] std::string library_version(std::string_view name) const;
};

/// The plugins in `paths`, on KBAY_PLUGIN_PATH and beside libkbay, in that order, not yet loaded.
std::vector<Plugin> find_plugins(const std::vector<std::string>& paths);

}  // namespace kbay::detail
