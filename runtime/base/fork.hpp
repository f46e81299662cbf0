// A child of fork has none of its parent's threads, so it must never wait for one.
#pragma once

#include <atomic>

namespace kbay::detail {

/// Positive, and different in a child from what it was in the parent.
int process_generation();

/// A mutex that fails, where std::mutex would hang, if a thread of the parent held it at the fork.
class Mutex {
 public:
  void lock();
  void unlock();

 private:
  std::atomic<int> holder_{0};  // the generation that holds it
};

}  // namespace kbay::detail
