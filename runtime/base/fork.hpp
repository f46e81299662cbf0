// Fork safety. A forked child has none of its parent's threads, so it must never wait for one.
#pragma once

#include <atomic>

namespace kbay::detail {

/// A positive number that changes in the child after a fork.
int process_generation();

/// A mutex that throws, where std::mutex would deadlock, if a parent thread held it at the fork.
class Mutex {
 public:
  void lock();
  void unlock();

 private:
  std::atomic<int> holder_{0};  // the process_generation() of the holder, or 0
};

}  // namespace kbay::detail
