#include "plugin_project.hpp"

#include "base/file.hpp"
#include "commands.hpp"
#include "print.hpp"
#include "texts.hpp"

namespace kbay::cli {
namespace {

namespace fs = std::filesystem;
using detail::cat;
using detail::quote;

std::string name_for(const fs::path& folder, bool is_device) {
  std::string name = folder.filename();
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-';
  };
  if (name.empty() || name.size() > 64 || std::isalpha(static_cast<unsigned char>(name[0])) == 0 ||
      !std::ranges::all_of(name, is_allowed))
    throw UsageError(cat(quote(name),
                         " cannot name a plugin: start with a letter, and use at most 64 letters, "
                         "digits, '_' and '-'"));
  for (const char* taken :
       {"auto", "cpu", "cuda", "onednn", "reference", "all", "clean", "help", "install"}) {
    if (name == taken)
      throw UsageError(cat("the name ", quote(name), " is taken, by Kernelbay or by CMake"));
  }
  // In a plugin's file name, a dash would end the device name.
  if (is_device) std::ranges::replace(name, '-', '_');
  return name;
}

}  // namespace

PluginProject::PluginProject(const std::string& folder, std::string device)
    : folder_(folder), device_(std::move(device)) {
  if (!folder_.has_filename()) folder_ = folder_.parent_path();
  name_ = name_for(folder_, device_.empty());
  std::error_code problem;
  if (fs::exists(folder_, problem) &&
      !(fs::is_directory(folder_, problem) && fs::is_empty(folder_, problem)))
    detail::bad_file("'", folder_.string(), "' exists and is not an empty folder");
}

std::string PluginProject::from_template(const char* text) const {
  return filled(text, {{"@NAME@", name_}, {"@DEVICE@", device_.empty() ? name_ : device_}});
}

std::string PluginProject::write(const std::map<std::string, std::string>& files) const {
  std::error_code problem;
  fs::create_directories(folder_, problem);
  if (problem) detail::bad_file("cannot make '", folder_.string(), "': ", problem.message());
  for (const auto& [file, text] : files) detail::replace_file(folder_ / file, text);

  const fs::path prefix = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  const fs::path build = folder_ / "build";
  return cat("Wrote ", folder_.string(), ". To build and test it:\n  cmake -S ",
             shell_word(folder_), " -B ", shell_word(build), " -DCMAKE_PREFIX_PATH=",
             fs::exists(prefix / "include/kbay") ? shell_word(prefix) : "WHERE_KBAY_IS_INSTALLED",
             "\n  cmake --build ", shell_word(build), "\n  kbay conform ",
             shell_word(build / cat("kbay-", device_, device_.empty() ? "" : "-", name_, ".so")),
             "\n");
}

int new_plugin(const Options& options) {
  const PluginProject project(options.target, options.device ? "" : "cpu");
  std::map<std::string, std::string> files{
      {"CMakeLists.txt", project.from_template(texts::project)},
      {"plugin.cpp", project.from_template(options.device ? texts::primitives : texts::kernel)}};
  if (options.device) files["device.hpp"] = project.from_template(texts::device);
  std::fputs(project.write(files).c_str(), stdout);
  return 0;
}

}  // namespace kbay::cli
