// Each thread of a block is a fiber, which yields at a barrier or a shuffle.
#include "blocks.hpp"

#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <vector>

#include "accesses.hpp"

SimulatedIndex blockIdx;
SimulatedIndex threadIdx;

namespace {

// __builtin_setjmp and __builtin_longjmp take nanoseconds, while swapcontext makes a system call.
using Place = void* [5];

[[gnu::noinline, noreturn]] void jump(Place to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void switch_to(Place to, Place from) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

constexpr unsigned kWarp = 32;

enum class Stop { end, barrier, shuffle };

struct Fiber {
  std::vector<char> stack = std::vector<char>(std::size_t{64} << 10);
  Place place{};
  Stop stop = Stop::end;
};

Place scheduler;
Fiber* running = nullptr;
const std::function<void()>* body = nullptr;

void serve() {
  for (;;) {
    switch_to(scheduler, running->place);
    (*body)();
    running->stop = Stop::end;
  }
}

[[gnu::noinline]] void start(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
  makecontext(&context, serve, 0);
  running = &fiber;
  if (__builtin_setjmp(scheduler) == 0) setcontext(&context);
}

Fiber& fiber_of(unsigned thread) {
  static auto* const fibers = new std::deque<Fiber>;
  while (fibers->size() <= thread) start(fibers->emplace_back());
  return (*fibers)[thread];
}

// A shuffle's values are double-buffered, because a thread that resumes first may reach the next
// shuffle before the others have read theirs.
unsigned long long shuffled[2][kWarp];
unsigned shuffles = 0;

void stop_at(Stop stop) {
  running->stop = stop;
  switch_to(scheduler, running->place);
}

[[noreturn]] void diverged(const char* what) {
  std::fprintf(stderr, "GPU simulator: only some threads reached a %s\n", what);
  std::abort();
}

unsigned ordered(const simulator::Grid& grid, unsigned i, unsigned count) {
  return grid.backwards ? count - 1 - i : i;
}

/// Runs the current thread to its next stop.
Stop resume(const simulator::Grid& grid) {
  if (!grid.synchronizes) {
    (*body)();
    return Stop::end;
  }
  running = &fiber_of(threadIdx.x);
  switch_to(running->place, scheduler);
  return running->stop;
}

/// Runs a warp to its next barrier or its end, and returns how many of its threads have ended.
unsigned run_warp(const simulator::Grid& grid, unsigned warp) {
  for (;; ++shuffles) {
    Stop stops[kWarp];
    for (unsigned i = 0; i < kWarp; ++i) {
      threadIdx.x = warp * kWarp + ordered(grid, i, kWarp);
      stops[i] = resume(grid);
    }
    if (simulator::is_dry_run()) simulator::count_warp_requests();
    const auto shuffling = std::ranges::count(stops, Stop::shuffle);
    if (shuffling == 0) return std::ranges::count(stops, Stop::end);
    if (shuffling != kWarp) diverged("shuffle");
  }
}

void run_block(const simulator::Grid& grid, unsigned block) {
  blockIdx.x = block;
  for (std::int64_t barriers = 0;; ++barriers) {
    unsigned ended = 0;
    for (unsigned i = 0; i < grid.threads / kWarp; ++i)
      ended += run_warp(grid, ordered(grid, i, grid.threads / kWarp));
    simulator::counts().barriers = std::max(simulator::counts().barriers, barriers);
    if (ended == grid.threads) return;
    if (ended != 0) diverged("barrier");
  }
}

/// Traces a few blocks, each of which stands for its share of the grid.
void trace_blocks(const simulator::Grid& grid) {
  using simulator::Counts;
  constexpr std::int64_t kMostTraced = 4;
  const std::int64_t traced = std::getenv("KBAY_SIMULATOR_EVERY_BLOCK") != nullptr
                                  ? grid.blocks
                                  : std::min<std::int64_t>(grid.blocks, kMostTraced);
  for (std::int64_t i = 0; i < traced; ++i) {
    const std::int64_t first = i * grid.blocks / traced;
    const std::int64_t share = (i + 1) * grid.blocks / traced - first;
    simulator::start_tracing_block(*grid.kernel);
    run_block(grid, first + share / 2);
    const Counts block = simulator::finish_tracing_block();
    for (const auto field :
         {&Counts::sectors, &Counts::useful_bytes, &Counts::moved_bytes, &Counts::global_requests,
          &Counts::shared_requests, &Counts::bank_conflicts})
      simulator::counts().*field += share * block.*field;
  }
}

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier)
void __syncthreads() { stop_at(Stop::barrier); }

unsigned long long shuffle_bits(unsigned long long bits, int lane_mask) {
  const unsigned buffer = shuffles % 2;
  shuffled[buffer][threadIdx.x % kWarp] = bits;
  stop_at(Stop::shuffle);
  return shuffled[buffer][(threadIdx.x ^ lane_mask) % kWarp];
}

void simulator::run_grid(const Grid& grid, const std::function<void()>& thread) {
  body = &thread;
  ++counts().launches;
  if (is_dry_run()) return trace_blocks(grid);
  for (unsigned i = 0; i < grid.blocks; ++i) run_block(grid, ordered(grid, i, grid.blocks));
}
