#include "program.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <system_error>

namespace kbay::cli {

ProgramResult run_program(std::vector<std::string> arguments) {
  constexpr std::size_t kMostOutput = 64 << 20;
  std::vector<char*> pointers;
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  const std::string beside =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename(arguments[0]);
  pid_t process = -1;
  ProgramResult result{
      posix_spawnp(&process, pointers[0], &actions, nullptr, pointers.data(), environ) == 0 ||
      posix_spawn(&process, beside.c_str(), &actions, nullptr, pointers.data(), environ) == 0};
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  for (char block[1 << 16]; result.output.size() < kMostOutput;) {
    const ssize_t count = read(ends[0], block, sizeof block);
    if (count == 0 || (count < 0 && errno != EINTR)) break;
    if (count > 0) result.output.append(block, count);
  }
  close(ends[0]);
  int status = -1;
  while (result.was_found && waitpid(process, &status, 0) < 0 && errno == EINTR) {
  }
  result.succeeded = status == 0;
  return result;
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "kbay-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw std::system_error(errno, std::generic_category(), "cannot make '" + name + "'");
  path = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace kbay::cli
