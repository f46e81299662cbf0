#include <filesystem>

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

int new_plugin(const Options& options) {
  fs::path folder = options.target;
  if (!folder.has_filename()) folder = folder.parent_path();
  const std::string name = name_for(folder, options.device);
  std::error_code problem;
  if (fs::exists(folder, problem) &&
      !(fs::is_directory(folder, problem) && fs::is_empty(folder, problem)))
    detail::bad_file("'", folder.string(), "' exists and is not an empty folder");
  fs::create_directories(folder, problem);
  if (problem) detail::bad_file("cannot make '", folder.string(), "': ", problem.message());

  std::map<std::string, const char*> files{{"plugin.cpp", texts::kernel}};
  if (options.device) files = {{"device.hpp", texts::device}, {"plugin.cpp", texts::primitives}};
  files["CMakeLists.txt"] = texts::project;
  const std::map<std::string, std::string> words{{"@NAME@", name},
                                                 {"@DEVICE@", options.device ? name : "cpu"}};
  for (const auto& [file, text] : files) detail::replace_file(folder / file, filled(text, words));

  const fs::path prefix = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  const fs::path build = folder / "build";
  std::fputs(
      cat("Wrote ", folder.string(), ". To build and test it:\n  cmake -S ", shell_word(folder),
          " -B ", shell_word(build), " -DCMAKE_PREFIX_PATH=",
          fs::exists(prefix / "include/kbay") ? shell_word(prefix) : "WHERE_KBAY_IS_INSTALLED",
          "\n  cmake --build ", shell_word(build), "\n  kbay conform ",
          shell_word(build / cat("kbay-", options.device ? "" : "cpu-", name, ".so")), "\n")
          .c_str(),
      stdout);
  return 0;
}

}  // namespace kbay::cli
