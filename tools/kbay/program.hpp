// Runs another program, such as a compiler. No shell is involved.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kbay::cli {

struct ProgramResult {
  bool was_found = true;
  bool succeeded = false;
  std::string output{};  ///< stdout and stderr together
};

/// Looks for the program on PATH, and then in the folder of this one.
ProgramResult run_program(std::vector<std::string> arguments);

/// A new private folder, which is removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::filesystem::path path;
};

}  // namespace kbay::cli
