#pragma once

#include <filesystem>
#include <optional>

namespace kbay::cuda {

/// One entry of the cache on disk, which any number of processes may share.
class CubinFile {
 public:
  /// `identity` is the key: everything that determines the cubin. A null folder disables caching.
  CubinFile(const char* cache_folder, const std::string& identity);

  /// Returns nullopt if the entry is missing or corrupt.
  [[nodiscard]] std::optional<std::string> read() const;
  [[nodiscard]] std::error_code write(const std::string& cubin) const;

 private:
  [[nodiscard]] std::string heading(std::string_view cubin) const;

  std::string name_;
  std::filesystem::path path_;
};

}  // namespace kbay::cuda
