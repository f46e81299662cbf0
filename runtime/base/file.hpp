#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/fork.hpp"
#include "base/message.hpp"

namespace kbay::detail {

/// Throws a file error. Whoever calls a format's reader or writer adds the file name.
template <class... Parts>
[[noreturn]] void bad_file(const Parts&... parts) {
  fail(ErrorCode::file, parts...);
}

class InputFile {
 public:
  explicit InputFile(const std::string& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  [[nodiscard]] std::int64_t size() const { return size_; }
  void read(std::int64_t offset, void* to, std::int64_t bytes) const;

 private:
  friend class MappedBytes;
  int descriptor_;
  std::int64_t size_ = 0;
};

/// Read-only memory with part of a file. It may outlive the InputFile.
class MappedBytes : public std::enable_shared_from_this<MappedBytes> {
 public:
  MappedBytes(const InputFile& file, std::int64_t start, std::int64_t bytes);
  /// For data that the file does not align. It is a copy, which exists only while it is held.
  MappedBytes(std::shared_ptr<const InputFile> file, std::int64_t start, std::int64_t bytes);
  MappedBytes(const MappedBytes&) = delete;
  MappedBytes& operator=(const MappedBytes&) = delete;
  ~MappedBytes();

  [[nodiscard]] const void* data() const { return static_cast<char*>(pages_) + lead_; }
  /// Takes the pages out of the process's resident memory. A later read brings them back.
  void evict() const;
  /// The data can be read as long as the result lives.
  [[nodiscard]] std::shared_ptr<const void> hold() const;
  /// The data can be read from now on.
  void hold_forever() const;

 private:
  void add_holder() const;

  std::int64_t lead_;  // offset of the data within the first page
  std::int64_t length_;
  void* pages_;
  std::shared_ptr<const InputFile> copied_from_;
  std::int64_t copied_start_ = 0;
  mutable Mutex mutex_;
  mutable std::int64_t holders_ = 0;
};

KBAY_API std::string read_whole_file(const std::string& path, std::int64_t most_bytes);
/// Replaces the file's contents atomically. Errors include the file name.
KBAY_API void replace_file(const std::string& path, std::string_view contents);

/// Writes to a temporary file in the same folder, which replaces `path` only on commit.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::int64_t offset, std::string_view bytes);
  void append(std::string_view bytes) { write(size_, bytes); }
  void commit();

 private:
  std::string path_;
  std::string temporary_;
  bool is_named_ = false;  // whether the file temporary_ exists
  int descriptor_ = -1;
  std::int64_t size_ = 0;
};

}  // namespace kbay::detail
