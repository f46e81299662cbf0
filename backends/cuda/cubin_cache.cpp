#include "cubin_cache.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <fstream>
#include <random>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace kbay::cuda {
namespace {

namespace fs = std::filesystem;

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace

CubinFile::CubinFile(const char* cache_folder, const std::string& identity)
    : name_(digest(identity)) {
  if (cache_folder != nullptr) path_ = fs::path(cache_folder) / "cuda" / (name_ + ".kernel");
}

// The driver does not validate cubins, so the header line has hashes of the key and the contents.
std::string CubinFile::heading(std::string_view cubin) const {
  return fmt::format("kbay cubin 1 {} {}", name_, digest(cubin));
}

std::optional<std::string> CubinFile::read() const {
  std::error_code ignored;
  if (!fs::is_regular_file(path_, ignored)) return std::nullopt;
  std::ifstream file(path_, std::ios::binary);
  std::string first_line;
  std::getline(file, first_line);
  std::string cubin(std::istreambuf_iterator<char>(file), {});
  if (first_line != heading(cubin)) return std::nullopt;
  return cubin;
}

std::error_code CubinFile::write(const std::string& cubin) const {
  std::error_code problem;
  if (path_.empty()) return problem;
  fs::create_directories(path_.parent_path(), problem);
  if (problem) return problem;
  const fs::path partial =
      path_.parent_path() / fmt::format(".{}-{}.tmp", getpid(), std::random_device()());
  std::ofstream file(partial, std::ios::binary);
  file << heading(cubin) << '\n' << cubin;
  file.close();
  if (!file) problem.assign(errno, std::generic_category());
  if (file) fs::rename(partial, path_, problem);
  std::error_code ignored;
  fs::remove(partial, ignored);
  return problem;
}

}  // namespace kbay::cuda
