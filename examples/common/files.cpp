#include "common/files.hpp"

#include <fstream>

namespace example {

void refuse(const std::string& message) {
  throw kbay::Error(kbay::ErrorCode::invalid_argument, message);
}

std::string read_file(const Path& path) {
  const std::string failure = "cannot read '" + path.string() + "': ";
  std::error_code problem;
  const std::uintmax_t size = std::filesystem::file_size(path, problem);
  if (problem) refuse(failure + problem.message());
  if (size > (1U << 30)) refuse(failure + "it is past the limit of 1 GiB");
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes)))
    refuse(failure + std::generic_category().message(errno));
  if (bytes.starts_with("version https://git-lfs."))
    refuse(failure + "it is a Git LFS pointer, and not the file itself: run `git lfs pull`");
  return bytes;
}

void write_file(const Path& path, const std::string& bytes) {
  std::ofstream file(path, std::ios::binary);
  file.write(bytes.data(), std::ssize(bytes));
  file.close();
  if (!file)
    refuse("cannot write '" + path.string() + "': " + std::generic_category().message(errno));
}

std::int64_t resident_bytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  std::int64_t kilobytes = 0;
  for (std::string word; status >> word && word != key;) {
  }
  status >> kilobytes;
  return kilobytes * 1024;
}

Path weights_file(const Path& folder) {
  const Path whole = folder / "model.safetensors";
  const Path index = folder / "model.safetensors.index.json";
  return !exists(whole) && exists(index) ? index : whole;
}

}  // namespace example
