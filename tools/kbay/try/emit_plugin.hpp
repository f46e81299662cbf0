// kbay try --emit-plugin
#pragma once

#include "plugin_project.hpp"
#include "try/compiler.hpp"
#include "try/kernel_graph.hpp"

namespace kbay::cli {

class KernelPlugin {
 public:
  /// Throws if the folder cannot be used, or if no engine could be offered the graph as one step.
  KernelPlugin(const std::string& folder, KernelSource source, const KernelGraph& graph);

  /// `report` is that of try_once. Returns the commands that build and test the project.
  [[nodiscard]] std::string write(const Json& report) const;

 private:
  PluginProject project_;
  KernelSource source_;
  std::map<std::string, std::string> words_;  // for the template
};

}  // namespace kbay::cli
