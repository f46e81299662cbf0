// Each thread of a block is a fiber, which yields at a barrier.
#include "blocks.hpp"

#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <vector>

#include "shim.hpp"

SimulatedIndex blockIdx;
SimulatedIndex threadIdx;

namespace {

// __builtin_setjmp and __builtin_longjmp take nanoseconds, while swapcontext makes a system call.
using Place = void* [5];

[[gnu::noinline, noreturn]] void jump(Place to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void switch_to(Place to, Place from) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

struct Fiber {
  std::vector<char> stack = std::vector<char>(std::size_t{64} << 10);
  Place place{};
  bool finished = false;
};

Place scheduler;
Fiber* running = nullptr;
const std::function<void()>* body = nullptr;

void serve() {
  for (;;) {
    switch_to(scheduler, running->place);
    (*body)();
    running->finished = true;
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

/// Runs every thread to its next barrier or to its end, and returns how many have ended.
unsigned run_phase(const simulator::Grid& grid) {
  unsigned finished = 0;
  for (unsigned i = 0; i < grid.threads; ++i) {
    threadIdx.x = grid.backwards ? grid.threads - 1 - i : i;
    if (!grid.has_barriers) {
      (*body)();
      ++finished;
      continue;
    }
    running = &fiber_of(threadIdx.x);
    running->finished = false;
    switch_to(running->place, scheduler);
    finished += running->finished ? 1 : 0;
  }
  return finished;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier)
void __syncthreads() { switch_to(scheduler, running->place); }

void simulator::run_grid(const Grid& grid, const std::function<void()>& kernel) {
  body = &kernel;
  for (unsigned i = 0; i < grid.blocks; ++i) {
    blockIdx.x = grid.backwards ? grid.blocks - 1 - i : i;
    unsigned finished = 0;
    while (finished == 0) finished = run_phase(grid);
    if (finished != grid.threads) {
      std::fputs("GPU simulator: only some threads of a block reached a barrier\n", stderr);
      std::abort();
    }
  }
}
