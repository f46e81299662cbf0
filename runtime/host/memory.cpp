#include "host/memory.hpp"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

#include "base/layout.hpp"
#include "host/resources.hpp"

namespace kbay::detail {
namespace {

constexpr std::int64_t kHugePage = std::int64_t{2} << 20;
constexpr std::int64_t kSurelyAvailable = std::int64_t{64} << 20;
std::atomic<std::int64_t> live_bytes{0};

bool fits(std::int64_t total) {
  if (total <= kSurelyAvailable) return true;
  static const std::int64_t limit = usable_memory_bytes();
  return total <= limit;
}

}  // namespace

void* allocate_host(std::int64_t bytes) noexcept {
  const bool huge = bytes >= kHugePage;
  void* memory = nullptr;
  const std::int64_t total = live_bytes += bytes;
  if (!fits(total) ||
      posix_memalign(&memory, huge ? kHugePage : kMaxAlignment, bytes > 0 ? bytes : 1) != 0) {
    live_bytes -= bytes;
    return nullptr;
  }
  // Huge pages avoid most first-touch page faults, and most TLB misses in strided access.
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

void release_host(void* memory, std::int64_t bytes) noexcept {
  live_bytes -= bytes;
  std::free(memory);
}

}  // namespace kbay::detail
