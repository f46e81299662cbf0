// What the simulator counts, so that tests can judge speed without a GPU.
#pragma once

#include <cstdint>

namespace simulator {

struct Counts {
  std::int64_t launches = 0;  ///< kernels and library calls
  /// The 32-byte sectors of global memory that each warp's loads and stores touch, and the bytes of
  /// them that its threads asked for.
  std::int64_t sectors = 0;
  std::int64_t useful_bytes = 0;
  /// Traffic beyond L1: the sectors that a block had not touched lately, and library calls'
  /// operands.
  std::int64_t moved_bytes = 0;
  std::int64_t global_requests = 0;  ///< one for each load or store by a warp
  std::int64_t shared_requests = 0;
  std::int64_t bank_conflicts = 0;  ///< the extra cycles of those requests
  std::int64_t barriers = 0;        ///< the most that any block has passed
  /// cuBLASLt calls of 2^30 multiply-adds or more with an operand aligned to under 16 bytes.
  std::int64_t misaligned_products = 0;
  std::int64_t compiled_by_cudnn = 0;  ///< kernels that cuDNN has generated and loaded
  std::int64_t unloaded_by_cudnn = 0;
  std::int64_t heuristics_on_gpu[2] = {};  ///< cuDNN queries, by the GPU that was current
};

/// The running totals. Hold the simulator's lock.
Counts& counts();

/// With KBAY_SIMULATOR_DRY_RUN set, nothing is computed. A few blocks of each kernel run with their
/// memory accesses traced, and the counts are scaled up. So a whole network takes seconds.
/// Where accesses depend on earlier results, set KBAY_SIMULATOR_EVERY_BLOCK too.
bool is_dry_run();

}  // namespace simulator

/// Returns the totals and resets them.
extern "C" simulator::Counts kbay_simulator_take_counts();
