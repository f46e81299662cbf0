#pragma once

#include <functional>
#include <list>

#include "loader/device.hpp"

namespace kbay::detail {

/// Captured launches (CUDA graphs) of one plan. A capture bakes in addresses, so there is one per
/// set of addresses. It is made the second time that a set is seen, so addresses that never recur
/// cost no capture.
class Replayer {
 public:
  using Launch = std::function<void(kbay_stream)>;

  explicit Replayer(Device& device) : device_(device) {}

  /// Enqueues the same work as `launch`, which must use exactly these addresses.
  void run(const std::vector<kbay_buffer>& addresses, kbay_stream stream, const Launch& launch);

 private:
  static constexpr std::size_t kMostEntries = 8;

  struct Entry {
    std::vector<kbay_buffer> addresses;
    Device::Handle recording{};
  };

  Device::Handle record(const Launch& launch);

  Device& device_;
  Device::Handle capture_stream_;  // a private stream, so no other thread's work is captured
  std::list<Entry> entries_;       // most recently used first
  int attempts_left_ = 3;          // another thread may invalidate a capture by chance
};

}  // namespace kbay::detail
