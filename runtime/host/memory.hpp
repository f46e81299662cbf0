#pragma once

#include <cstdint>

namespace kbay::detail {

/// Aligned to kMaxAlignment, or null. Linux grants more than it has and kills the process later,
/// so this refuses once the live allocations would pass the machine's or the container's memory.
void* allocate_host(std::int64_t bytes) noexcept;
void release_host(void* memory, std::int64_t bytes) noexcept;

}  // namespace kbay::detail
