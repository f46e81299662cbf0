#include "host/thread_pool.hpp"

#include <pthread.h>

#include <chrono>
#include <csignal>

#include "base/fork.hpp"
#include "host/resources.hpp"

namespace kbay::detail {
namespace {

constexpr int kOpen = 1 << 30;
// How long a worker spins before it sleeps: long enough to span the gaps between the steps of a
// plan. Waking a thread costs tens of microseconds.
constexpr std::chrono::microseconds kSpin{300};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Returns the word's value once it is no longer `old`.
int await_change(const std::atomic<int>& word, int old) {
  using Clock = std::chrono::steady_clock;
  for (Clock::time_point deadline{};;) {
    for (int spin = 0; spin < 256; ++spin) {
      if (const int now = word.load(std::memory_order_acquire); now != old) return now;
      relax();
    }
    if (deadline == Clock::time_point{}) deadline = Clock::now() + kSpin;
    // Yield, because the thread being waited for may need this CPU.
    Clock::now() < deadline ? std::this_thread::yield() : word.wait(old);
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads)
    : threads_(threads), generation_(process_generation()), shares_(threads) {}

ThreadPool::~ThreadPool() {
  if (!workers_) return;
  if (generation_ != process_generation()) {
    [[maybe_unused]] const auto* left_in_the_parent = workers_.release();
    return;
  }
  stopping_ = true;
  ++job_;
  job_.notify_all();
  for (std::thread& worker : *workers_) worker.join();
}

void ThreadPool::start_workers() noexcept {
  // Block signals in the workers, so that they are delivered to the application's own threads.
  sigset_t all;
  sigset_t original;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&all, fault);
  pthread_sigmask(SIG_BLOCK, &all, &original);
  try {
    workers_ = std::make_unique<std::vector<std::thread>>();
    const CpuSet cpus = allowed_cpus();
    for (int worker = 1; worker < threads_; ++worker) {
      std::thread& started = workers_->emplace_back(&ThreadPool::serve, this, worker);
      pthread_setaffinity_np(started.native_handle(), sizeof cpus.mask, cpus.mask.data());
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): those that started do the work
  }
  pthread_sigmask(SIG_SETMASK, &original, nullptr);
}

void ThreadPool::parallel_for(std::int64_t count, kbay_task task, void* closure) noexcept {
  if (count <= 1 || threads_ == 1 || generation_ != process_generation() ||
      busy_.exchange(true, std::memory_order_acquire)) {
    for (std::int64_t index = 0; index < count; ++index) task(closure, index, 0);
    return;
  }
  if (!workers_) start_workers();
  task_ = task;
  closure_ = closure;
  const auto boundary = [&](int share) { return (count * share + threads_ - 1) / threads_; };
  for (int share = 0; share < threads_; ++share) {
    shares_[share].next.store(boundary(share), std::memory_order_relaxed);
    shares_[share].end = boundary(share + 1);
  }
  active_workers_.store(kOpen, std::memory_order_release);
  ++job_;
  job_.notify_all();

  drain(0);
  for (int inside = active_workers_ -= kOpen; inside != 0;)
    inside = await_change(active_workers_, inside);
  busy_.store(false, std::memory_order_release);
}

bool ThreadPool::enter() {
  for (int door = active_workers_.load(); (door & kOpen) != 0;) {
    if (active_workers_.compare_exchange_weak(door, door + 1)) return true;
  }
  return false;
}

void ThreadPool::serve(int worker) {
  pthread_setname_np(pthread_self(), "kbay-worker");
  for (int seen = 0;;) {
    seen = await_change(job_, seen);
    if (stopping_) return;
    if (!enter()) continue;
    drain(worker);
    if (--active_workers_ == 0) active_workers_.notify_one();
  }
}

void ThreadPool::drain(int worker) {
  for (int turn = 0; turn < threads_; ++turn) {
    Share& share = shares_[(worker + turn) % threads_];
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const std::int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
      if (index < share.end) task_(closure_, index, worker);
    }
  }
}

}  // namespace kbay::detail
