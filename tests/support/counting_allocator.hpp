#pragma once

#include <atomic>
#include <cstdlib>
#include <kbay/runtime.hpp>

namespace test {

struct CountingAllocator : kbay::Allocator {
  std::atomic<std::int64_t> live = 0;
  std::atomic<std::int64_t> calls = 0;
  std::int64_t failing_call = -1;
  std::vector<std::size_t> sizes;

  void* allocate(std::size_t bytes, std::size_t alignment) noexcept override {
    if (calls++ == failing_call) return nullptr;
    live += static_cast<std::int64_t>(bytes);
    sizes.push_back(bytes);
    return std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
  }
  void release(void* memory, std::size_t bytes, std::size_t) noexcept override {
    live -= static_cast<std::int64_t>(bytes);
    std::free(memory);
  }
};

}  // namespace test
