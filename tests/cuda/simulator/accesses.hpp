// Groups the memory accesses of a warp's threads into requests, as the hardware does, and counts
// their cost.
#pragma once

#include "counts.hpp"
#include "shim.hpp"

namespace simulator {

void start_tracing_block(const SimulatedKernel& kernel);
/// Call when the threads of a warp have all reached a shuffle, a barrier or their end.
void count_warp_requests();
/// The counts of the block that has just run.
Counts finish_tracing_block();

}  // namespace simulator
