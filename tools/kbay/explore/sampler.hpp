// A sampling profiler. It needs no support from the code that it watches.
#pragma once

#include <cstdint>
#include <functional>
#include <map>

namespace kbay::cli {

using Address = std::uintptr_t;
/// How often the program counter was at each address.
using Samples = std::map<Address, int>;

/// Repeats `run` on this thread for a short time.
Samples sample(const std::function<void()>& run);

/// From the third argument of a signal handler.
Address program_counter(const void* context);

}  // namespace kbay::cli
