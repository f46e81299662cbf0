#pragma once

#include <cstdint>

namespace kbay::detail {

/// Returns memory aligned to kMaxAlignment, or null. Linux overcommits and OOM-kills later, so this
/// fails once the live allocations would exceed the machine's or the container's memory.
void* allocate_host(std::int64_t bytes) noexcept;
void release_host(void* memory, std::int64_t bytes) noexcept;

}  // namespace kbay::detail
