#pragma once

#include <kbay/plugin.h>

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

namespace kbay::detail {

/// Runs one parallel_for at a time. A caller that finds the pool busy runs its tasks serially.
///
/// Each thread starts on its own share of the tasks, which keeps its data in its CPU cache between
/// calls, and then steals from the others. So the caller never waits for a sleeping or descheduled
/// thread, unless that thread is in the middle of the job.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  void parallel_for(std::int64_t count, kbay_task task, void* closure) noexcept;

 private:
  struct alignas(128) Share {
    std::atomic<std::int64_t> next{0};
    std::int64_t end = 0;
  };

  void start_workers() noexcept;
  void serve(int worker);
  void drain(int worker);
  bool enter();

  const int threads_;
  const int generation_;
  std::vector<Share> shares_;
  std::unique_ptr<std::vector<std::thread>> workers_;  // started by the first job
  std::atomic<bool> busy_{false};

  alignas(128) std::atomic<int> job_{0};  // counts jobs; workers sleep on it
  std::atomic<int> active_workers_{0};    // kOpen, plus the number of workers in the job
  std::atomic<bool> stopping_{false};
  kbay_task task_ = nullptr;
  void* closure_ = nullptr;
};

}  // namespace kbay::detail
