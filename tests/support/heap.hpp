// Instruments this program's operator new, which the library and its plugins use too.
#pragma once

#include <cstdint>

namespace test {

std::int64_t allocations_of_this_thread();
std::int64_t live_heap_blocks();
/// Makes one allocation fail after `count` successful ones, or none if `count` is negative. Returns
/// whether the previously requested failure happened.
bool fail_allocation_after(std::int64_t count);

}  // namespace test
