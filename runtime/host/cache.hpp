#pragma once

#include <filesystem>
#include <list>
#include <optional>
#include <unordered_map>

#include "base/fork.hpp"

namespace kbay::detail {

/// The given folder, or else the default from the environment. Empty if there is none.
std::string cache_folder(const std::optional<std::string>& given);
// The cache folder may also hold the user's files, so ours go in subfolders prefixed with "kbay".
constexpr const char* kRacesFolder = "kbay-races";
constexpr const char* kKernelsFolder = "kbay-kernels";

/// A key-value store for small texts: an LRU cache in memory, backed by a folder that other
/// processes share.
class Cache {
 public:
  static constexpr std::size_t kMostInMemory = 4096;
  static constexpr std::int64_t kLongestText = std::int64_t{16} << 20;

  /// With an empty folder, nothing goes to disk.
  explicit Cache(std::string folder) : folder_(std::move(folder)) {}

  /// Text read from disk may be corrupt, so the caller must validate it.
  std::optional<std::string> get(const std::string& name);
  /// Throws if writing to disk fails, but still keeps the entry in memory.
  void put(const std::string& name, const std::string& text);

 private:
  using Recency = std::list<std::pair<std::string, std::string>>;
  void remember(const std::string& name, const std::string& text);

  std::string folder_;
  Mutex mutex_;
  Recency recency_;
  std::unordered_map<std::string, Recency::iterator> entries_;
};

}  // namespace kbay::detail
