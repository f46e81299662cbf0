#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>

namespace kbay::detail {

/// The host's equivalent of a stream: a thread that runs its work in order. It lives for a single
/// run, so a fork between runs loses no thread.
class HostLane {
 public:
  HostLane() = default;
  HostLane(const HostLane&) = delete;
  HostLane& operator=(const HostLane&) = delete;
  /// Finishes the queued work, since other ranks may be waiting for it.
  ~HostLane();

  /// Returns the ticket to wait for.
  std::size_t push(std::function<void()> work);
  /// Rethrows any failure so far. Work queued after a failure is dropped.
  void wait(std::size_t ticket);

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> work_;
  std::size_t done_ = 0;
  std::exception_ptr failure_;
  bool is_closing_ = false;
  std::thread thread_{[this] { serve(); }};
};

}  // namespace kbay::detail
