// Host memory between inaccessible guard pages, so that an out-of-bounds read crashes.
#pragma once

#include <kbay/runtime.hpp>

namespace kbay::conform {

/// Which end of a buffer touches a guard page. Only one can, unless it fills whole pages.
enum class Edge { start, end };

class GuardedPages {
 public:
  /// Allocates `bytes`, so that the byte at offset `anchor` is aligned. `name` is for messages.
  GuardedPages(std::string name, std::int64_t bytes, std::int64_t anchor, std::int64_t alignment,
               Edge edge);
  GuardedPages(const GuardedPages&) = delete;
  GuardedPages& operator=(const GuardedPages&) = delete;
  ~GuardedPages();

  [[nodiscard]] std::span<char> pages() const { return pages_; }
  /// As near to the guard page as the alignment lets it be.
  [[nodiscard]] char* buffer() const { return buffer_.data(); }

  /// Describes which buffer an access overran, and by how much; or "" if it hit no guard page.
  static std::string describe_fault(const void* address);

 private:
  std::string name_;
  std::span<char> pages_;
  std::span<char> buffer_;
};

/// An allocator for a backend's own buffers, such as packed constants. Memory starts filled with
/// NaN.
std::shared_ptr<Allocator> guard_page_allocator();

}  // namespace kbay::conform
