#include "conform/guard_pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <mutex>
#include <set>

#include "base/layout.hpp"

namespace kbay::conform {
namespace {

using detail::round_up;

// Wide enough for a read that is off by some whole rows.
constexpr std::int64_t kGuardBytes = std::int64_t{1} << 20;

struct Registry {
  std::mutex mutex;
  std::set<const GuardedPages*> live;
};

Registry& registry() {
  static auto* const only = new Registry;  // buffers may be freed during exit
  return *only;
}

class GuardPageAllocator : public Allocator {
 public:
  void* allocate(std::size_t bytes, std::size_t alignment) noexcept override try {
    auto held = std::make_unique<GuardedPages>("a packed constant or the workspace", bytes, 0,
                                               alignment, Edge::end);
    std::ranges::fill(held->pages(), '\xff');
    void* const buffer = held->buffer();
    const std::scoped_lock lock(mutex_);
    buffers_[buffer] = std::move(held);
    return buffer;
  } catch (const std::exception&) {
    return nullptr;
  }

  void release(void* memory, std::size_t, std::size_t) noexcept override {
    const std::scoped_lock lock(mutex_);
    buffers_.erase(memory);
  }

 private:
  std::mutex mutex_;
  std::map<void*, std::unique_ptr<GuardedPages>> buffers_;
};

}  // namespace

GuardedPages::GuardedPages(std::string name, std::int64_t bytes, std::int64_t anchor,
                           std::int64_t alignment, Edge edge)
    : name_(std::move(name)) {
  const std::int64_t size = round_up(bytes + alignment, getpagesize());
  void* const mapped =
      mmap(nullptr, size + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  pages_ = {static_cast<char*>(mapped) + kGuardBytes, static_cast<std::size_t>(size)};
  if (mmap(pages_.data(), size, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE, -1, 0) == MAP_FAILED) {
    munmap(mapped, size + 2 * kGuardBytes);
    throw std::bad_alloc();
  }
  const std::int64_t aligned = edge == Edge::start
                                   ? round_up(anchor, alignment)
                                   : (size - bytes + anchor) / alignment * alignment;
  buffer_ = pages_.subspan(aligned - anchor, bytes);
  const std::scoped_lock lock(registry().mutex);
  registry().live.insert(this);
}

GuardedPages::~GuardedPages() {
  munmap(pages_.data() - kGuardBytes, pages_.size() + 2 * kGuardBytes);
  const std::scoped_lock lock(registry().mutex);
  registry().live.erase(this);
}

std::string GuardedPages::describe_fault(const void* address) {
  const auto distance_from = [&](const char* place) {
    return reinterpret_cast<std::intptr_t>(address) - reinterpret_cast<std::intptr_t>(place);
  };
  const std::scoped_lock lock(registry().mutex);
  for (const GuardedPages* held : registry().live) {
    const std::int64_t in_pages = distance_from(held->pages_.data());
    if (in_pages < -kGuardBytes || in_pages >= std::ssize(held->pages_) + kGuardBytes) continue;
    return "it read or wrote byte " + std::to_string(distance_from(held->buffer())) + " of " +
           held->name_ + ", which has " + std::to_string(held->buffer_.size()) + " bytes";
  }
  return "";
}

std::shared_ptr<Allocator> guard_page_allocator() { return std::make_shared<GuardPageAllocator>(); }

}  // namespace kbay::conform
