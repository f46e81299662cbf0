#include "explore/peak_loops.hpp"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <thread>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace kbay::cli {
namespace {

using Floats4 [[gnu::vector_size(16)]] = float;
using Floats8 [[gnu::vector_size(32)]] = float;
using Floats16 [[gnu::vector_size(64)]] = float;

constexpr int kRounds = 20'000;
constexpr std::size_t kStreams = 6;
constexpr std::size_t kPage = 4096;

/// Runs independent multiply-adds in registers, and returns the FLOP count.
template <class Vector, int Chains>
[[gnu::always_inline]] inline double multiply_add() {
  volatile float opaque = 0.5F;
  const Vector factor = Vector{} + opaque;
  Vector sums[Chains];
  for (Vector& sum : sums) sum = Vector{} + opaque;
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) {
    for (std::size_t lane = 0; lane < sizeof(Vector) / sizeof(float); ++lane) opaque = sum[lane];
  }
  return 2.0 * kRounds * Chains * sizeof(Vector) / sizeof(float);
}

/// Which mix of loads and stores is fastest depends on the processor and on the level of cache.
enum class Traffic { loads, two_loads_and_a_store, in_place };

/// One pass over the memory, as several streams. Returns the bytes that it has read and written.
template <class Vector>
[[gnu::always_inline]] inline double stream(void* memory, std::size_t bytes, Traffic traffic) {
  auto* const data = static_cast<volatile Vector*>(memory);
  // An odd number of cache lines in each stream keeps them out of each other's cache sets.
  const std::size_t count = ((bytes / kStreams / 64 - 1) | 1) * (64 / sizeof(Vector));
  if (traffic == Traffic::loads) {
#pragma GCC unroll 2
    for (std::size_t i = 0; i < count; ++i) {
#pragma GCC unroll 6
      for (std::size_t part = 0; part < kStreams; ++part) [[maybe_unused]]
        const Vector loaded = data[part * count + i];
    }
  } else if (traffic == Traffic::two_loads_and_a_store) {
    // Whole pages apart, so that no load looks like one of the stores just before it.
    const std::size_t third = bytes / 3 / kPage * (kPage / sizeof(Vector));
    for (auto *a = data, *b = a + third, *sum = b + third; a != data + third;
         a += 8, b += 8, sum += 8) {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < 8; ++i) sum[i] = a[i] + b[i];
    }
    return static_cast<double>(3 * third * sizeof(Vector));
  } else {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kStreams * count; ++i) data[i] = -data[i];
  }
  return static_cast<double>(kStreams * count * sizeof(Vector)) *
         (traffic == Traffic::in_place ? 2 : 1);
}

struct VectorLoops {
  double (*multiply_add)();
  double (*stream)(void*, std::size_t, Traffic);
};

#if defined(__x86_64__)
[[gnu::target("avx512f")]] double multiply_add_avx512() { return multiply_add<Floats16, 12>(); }
[[gnu::target("avx2,fma")]] double multiply_add_avx2() { return multiply_add<Floats8, 12>(); }
[[gnu::target("avx512f")]] double stream_avx512(void* memory, std::size_t bytes, Traffic traffic) {
  return stream<Floats16>(memory, bytes, traffic);
}
[[gnu::target("avx2")]] double stream_avx2(void* memory, std::size_t bytes, Traffic traffic) {
  return stream<Floats8>(memory, bytes, traffic);
}

VectorLoops widest_loops() {
  if (__builtin_cpu_supports("avx512f")) return {multiply_add_avx512, stream_avx512};
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return {multiply_add_avx2, stream_avx2};
  return {multiply_add<Floats4, 12>, stream<Floats4>};
}

[[gnu::target("avx512f,avx512bf16")]] double dot_avx512_bf16() {
  constexpr int kChains = 16;
  Floats16 sums[kChains] = {};
  const Floats16 zeros{};
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 16
    for (Floats16& sum : sums) asm volatile("vdpbf16ps %1, %1, %0" : "+v"(sum) : "v"(zeros));
  }
  return 2.0 * kRounds * kChains * 32;
}

/// Four independent products of 16x32 by 32x16, on tiles of zeros.
double dot_amx() {
  constexpr int kTileRounds = 2000;
  struct alignas(64) {
    std::uint8_t palette = 1;
    std::uint8_t reserved[15] = {};
    std::uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  } const config;
  asm volatile("ldtilecfg %0" ::"m"(config));  // which also zeroes the tiles
  for (int round = 0; round < kTileRounds; ++round) {
    asm volatile(
        "tdpbf16ps %%tmm6, %%tmm4, %%tmm0; tdpbf16ps %%tmm7, %%tmm4, %%tmm1;"
        "tdpbf16ps %%tmm6, %%tmm5, %%tmm2; tdpbf16ps %%tmm7, %%tmm5, %%tmm3" ::);
  }
  asm volatile("tilerelease");
  return 2.0 * kTileRounds * 4 * 16 * 16 * 32;
}

/// Also asks Linux for the permission that a process needs to use AMX.
bool can_use_amx() {
  constexpr unsigned kBf16AndTiles = 1U << 22 | 1U << 24;
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  unsigned features[4] = {};
  __get_cpuid_count(7, 0, features, features + 1, features + 2, features + 3);
  return (features[3] & kBf16AndTiles) == kBf16AndTiles &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#else
VectorLoops widest_loops() { return {multiply_add<Floats4, 24>, stream<Floats4>}; }
#endif

/// Calls `body(thread)` on each of the threads, which start together.
void on_threads(int threads, const std::function<void(int)>& body) {
  std::barrier start(threads);
  const auto run = [&](int thread) {
    start.arrive_and_wait();
    body(thread);
  };
  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back(run, thread);
  run(0);
}

double seconds_on(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

/// The best total rate over a few short trials. `batch(thread)` returns the amount that it did.
double best_rate(int threads, const std::function<double(int)>& batch) {
  constexpr int kTrials = 4;
  constexpr double kTrialSeconds = 2e-3;
  std::vector<double> rates(threads);
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    on_threads(threads, [&](int thread) {
      batch(thread);  // warms this core's caches
      const double start = seconds_on(CLOCK_MONOTONIC);
      double amount = 0;
      double seconds = 0;
      while (seconds < kTrialSeconds) {
        amount += batch(thread);
        seconds = seconds_on(CLOCK_MONOTONIC) - start;
      }
      rates[thread] = amount / seconds;
    });
    best = std::max(best, std::reduce(rates.begin(), rates.end()));
  }
  return best;
}

}  // namespace

double peak_flops(DType dtype, int threads) {
  const auto rate_of = [&](double (*loop)()) {
    return best_rate(threads, [&](int) { return loop(); });
  };
  const bool is_byte = dtype == DType::i8 || dtype == DType::u8;
  // A dot product instruction takes four bytes where a multiply-add takes one f32.
  double best =
      rate_of(widest_loops().multiply_add) * (dtype == DType::f64 ? 0.5 : (is_byte ? 4 : 1));
#if defined(__x86_64__)
  if (dtype == DType::bf16 && __builtin_cpu_supports("avx512bf16"))
    best = std::max(best, rate_of(dot_avx512_bf16));
  if ((dtype == DType::bf16 || is_byte) && can_use_amx())
    best = std::max(best, rate_of(dot_amx) * (is_byte ? 2 : 1));
#endif
  return best;
}

double peak_bandwidth(std::int64_t bytes, int threads) {
  const std::size_t slice = std::max<std::size_t>(bytes / threads / kPage, 3) * kPage;
  // Enough passes that reading the clock does not count.
  const std::size_t passes = std::max<std::size_t>((1 << 20) / slice, 1);
  const std::unique_ptr<char, void (*)(void*)> memory(
      static_cast<char*>(std::aligned_alloc(kPage, slice * threads)), std::free);
  if (!memory) throw std::bad_alloc();
  on_threads(threads,
             [&](int thread) { std::memset(memory.get() + thread * slice, 1 << 5, slice); });
  const auto pass = widest_loops().stream;
  double best = 0;
  for (const Traffic traffic :
       {Traffic::loads, Traffic::two_loads_and_a_store, Traffic::in_place}) {
    best = std::max(best, best_rate(threads, [&](int thread) {
                      double moved = 0;
                      for (std::size_t i = 0; i < passes; ++i)
                        moved += pass(memory.get() + thread * slice, slice, traffic);
                      return moved;
                    }));
  }
  return best;
}

bool is_machine_busy(int threads) {
  constexpr double kSpinSeconds = 0.04;
  constexpr double kIdleShare = 0.75;
  cpu_set_t allowed;
  // Even one thread is slowed by a program on its core's other hardware thread.
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
    threads = std::min(std::max(threads, 2), CPU_COUNT(&allowed));
  std::vector<double> shares(threads);
  // A short disturbance should not count, so it has to show twice.
  for (int trial = 0; trial < 2; ++trial) {
    on_threads(threads, [&](int thread) {
      const double start = seconds_on(CLOCK_MONOTONIC);
      const double used = seconds_on(CLOCK_THREAD_CPUTIME_ID);
      double seconds = 0;
      while (seconds < kSpinSeconds) seconds = seconds_on(CLOCK_MONOTONIC) - start;
      shares[thread] = (seconds_on(CLOCK_THREAD_CPUTIME_ID) - used) / seconds;
    });
    if (std::ranges::min(shares) > kIdleShare) return false;
  }
  return true;
}

}  // namespace kbay::cli
