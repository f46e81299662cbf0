// Measures what the host's processor can do at most, with loops that do nothing else.
#pragma once

#include <kbay/types.hpp>

namespace kbay::cli {

/// FLOP/s on registers, with the fastest instructions that this processor has for the dtype.
double peak_flops(DType dtype, int threads);
/// Bytes per second, read and written, on `bytes` of data that the threads share out.
double peak_bandwidth(std::int64_t bytes, int threads);
/// Whether other programs take time from threads that want all of it.
bool is_machine_busy(int threads);

}  // namespace kbay::cli
