// The test device "sim" has its own memory behind opaque handles, and a thread for each stream.
// Tests observe and control it through this extension.
#pragma once

#include <atomic>
#include <cstdint>

namespace sim {

constexpr const char* kControlExtension = "test-control/1";

struct Control {
  std::atomic<bool> held{false};  ///< no kernel starts while this is set
  std::atomic<bool> out_of_memory{false};
  std::atomic<std::int64_t> allocations{0};
  std::atomic<std::int64_t> live_bytes{0};
  std::atomic<std::int64_t> synchronizations{0};
  std::atomic<std::int64_t> builds{0};
  std::atomic<std::int64_t> proposals{0};
  std::atomic<std::int64_t> packs{0};
  std::atomic<std::int64_t> running{0};
  std::atomic<std::int64_t> overlaps{0};  ///< kernels that started while another was running
  void* (*create_stream)() = nullptr;
  void (*destroy_stream)(void*) = nullptr;
};

}  // namespace sim
