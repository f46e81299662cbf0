// A rank that uses MPI's profiling interface to check rules that MPI does not enforce. Its argument
// names a scenario, and it prints what happened.
#include <mpi.h>
#include <unistd.h>

#include <cstdio>
#include <future>
#include <kbay/kbay.hpp>
#include <set>

namespace {

std::thread::id initializer;
std::set<const MPI_Request*> cancelled;

void gather(const kbay::Ranks& ranks) {
  const kbay::Backend cpu = ranks.backend("cpu");
  (void)cpu.compile([&](const kbay::Value& x) { return kbay::all_gather({x}, ranks.size()); })(
      kbay::Tensor::from<float>({1}, {1}));
}

void print_error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const kbay::Error& error) {
    std::puts(error.what());
  }
}

}  // namespace

#pragma GCC visibility push(default)
int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  initializer = std::this_thread::get_id();
  return PMPI_Init_thread(argc, argv, required, provided);
}

int MPI_Finalize() {
  std::puts(initializer == std::this_thread::get_id() ? "finalized on its thread" : "misplaced");
  return PMPI_Finalize();
}

int MPI_Cancel(MPI_Request* request) {
  cancelled.insert(request);
  std::puts("cancelled");
  return PMPI_Cancel(request);
}

int MPI_Test(MPI_Request* request, int* flag, MPI_Status* status) {
  const int result = PMPI_Test(request, flag, status);
  if (*flag != 0 && cancelled.erase(request) > 0) std::puts("completed");
  return result;
}
#pragma GCC visibility pop

int main(int, char** argv) try {
  const std::string scenario = argv[1];
  if (scenario == "join_on_a_thread") {
    gather(std::async(std::launch::async, [] { return kbay::Ranks(); }).get());
  } else if (scenario == "funneled") {
    int level = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
    const kbay::Ranks ranks;
    gather(ranks);
    std::async(std::launch::async, print_error_of, [&] { gather(ranks); }).get();
    MPI_Finalize();
  } else {
    const kbay::Ranks ranks({.timeout_seconds = 1});
    if (ranks.rank() == 1) pause();
    print_error_of([&] { gather(ranks); });
    return 1;
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
