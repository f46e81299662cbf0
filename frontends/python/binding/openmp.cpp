#include "openmp.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>

namespace kbay::python {
namespace {

// GCC's entry point for a parallel region, which LLVM's and Intel's runtimes have too.
using Parallel = void(void (*body)(void*), void* data, unsigned threads, unsigned flags);
using MaxThreads = int();

class OpenMpExecutor : public Executor {
 public:
  OpenMpExecutor(Parallel* parallel, MaxThreads* max_threads, int threads)
      : parallel_(parallel), max_threads_(max_threads), threads_(threads) {}

  [[nodiscard]] int threads() const override { return threads_; }

  void run(int count, const std::function<void(int)>& job) noexcept override {
    std::atomic<int> next{0};
    auto body = [&] {
      for (int index = next++; index < count; index = next++) job(index);
    };
    // The team is not cut down to `count`, because libgomp would end the spare threads. It does
    // follow a lower limit, which a forked process has to set.
    parallel_([](void* data) { (*static_cast<decltype(body)*>(data))(); }, &body,
              std::min(threads_, max_threads_()), 0);
  }

 private:
  Parallel* parallel_;
  MaxThreads* max_threads_;
  int threads_;
};

}  // namespace

std::shared_ptr<Executor> openmp_executor(const std::string& library, int threads) {
  void* const handle = library.empty() ? nullptr : dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  auto* const parallel = reinterpret_cast<Parallel*>(dlsym(handle, "GOMP_parallel"));
  auto* const max_threads = reinterpret_cast<MaxThreads*>(dlsym(handle, "omp_get_max_threads"));
  if (parallel == nullptr || max_threads == nullptr) return nullptr;
  return std::make_shared<OpenMpExecutor>(parallel, max_threads, threads);
}

}  // namespace kbay::python
