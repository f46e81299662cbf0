#include "explore/sampler.hpp"

#include <ucontext.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <memory>

namespace kbay::cli {
namespace {

constexpr std::size_t kMostSamples = 4096;
Address sampled[kMostSamples];
std::atomic<std::size_t> sample_count;

}  // namespace

Address program_counter(const void* context) {
#if defined(__x86_64__)
  return static_cast<const ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
#else
  return static_cast<const ucontext_t*>(context)->uc_mcontext.pc;
#endif
}

Samples sample(const std::function<void()>& run) {
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = [](int, siginfo_t*, void* context) {
    if (sample_count < kMostSamples) sampled[sample_count++] = program_counter(context);
  };
  sigaction(SIGPROF, &action, nullptr);
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = SIGPROF;
  event._sigev_un._tid = gettid();
  timer_t timer = nullptr;
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0) return {};
  sample_count = 0;
  {
    const std::shared_ptr<void> stop(nullptr, [&](void*) { timer_delete(timer); });
    constexpr timespec kPeriod{0, 97'000};
    const itimerspec schedule{kPeriod, kPeriod};
    timer_settime(timer, 0, &schedule, nullptr);
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(50);
    do {
      run();
    } while (std::chrono::steady_clock::now() < end);
  }
  Samples samples;
  for (std::size_t i = 0; i < sample_count; ++i) ++samples[sampled[i]];
  return samples;
}

}  // namespace kbay::cli
