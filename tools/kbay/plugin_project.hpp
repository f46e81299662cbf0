// A new folder with a plugin's CMake project.
#pragma once

#include <filesystem>
#include <map>

namespace kbay::cli {

class PluginProject {
 public:
  /// Throws unless the folder is new or empty, and its name can be a plugin's. `device` is empty
  /// for a plugin that provides one.
  PluginProject(const std::string& folder, std::string device);

  /// Writes the files, and returns the commands that build and test them.
  [[nodiscard]] std::string write(const std::map<std::string, std::string>& files) const;
  /// The template with @NAME@ and @DEVICE@ filled in.
  [[nodiscard]] std::string from_template(const char* text) const;

 private:
  std::filesystem::path folder_;
  std::string device_;
  std::string name_;
};

}  // namespace kbay::cli
