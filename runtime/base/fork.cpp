#include "base/fork.hpp"

#include <pthread.h>

#include "base/message.hpp"

namespace kbay::detail {
namespace {

std::atomic<int> generation{1};
[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, [] { ++generation; });

}  // namespace

int process_generation() { return generation.load(std::memory_order_relaxed); }

void Mutex::lock() {
  const int mine = process_generation();
  for (int holder = 0; !holder_.compare_exchange_strong(holder, mine); holder = 0) {
    if (holder != mine) {
      fail(ErrorCode::unavailable,
           "another thread was using this object when the process forked; make a new Runtime");
    }
    holder_.wait(holder);
  }
}

void Mutex::unlock() {
  holder_.store(0);
  holder_.notify_one();
}

}  // namespace kbay::detail
