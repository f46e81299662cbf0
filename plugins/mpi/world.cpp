#include "world.hpp"

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <future>
#include <kbay/sdk/boundary.hpp>
#include <thread>

namespace kbay::mpi {
namespace {

using Clock = std::chrono::steady_clock;
using std::to_string;

constexpr int kFarewellTag = 9;

struct World {
  std::mutex mutex;
  kbay_job job{};
  MPI_Comm ranks = MPI_COMM_NULL;
  pid_t process = 0;
  int thread_level = MPI_THREAD_SINGLE;
  double timeout_seconds = 0;
  std::int64_t rounds = 0;  ///< the number of rounds started
  std::int64_t peer_final_rounds = INT64_MAX;
  bool is_broken = false;
  /// If we initialized MPI, the thread that did so. Only that thread may call MPI_Finalize, while
  /// the application may join on one thread and exit on another.
  std::thread main_thread;
  std::promise<void> may_finalize;

  [[nodiscard]] int neighbour(int step) const { return (job.rank + step + job.ranks) % job.ranks; }
};

World& world() {
  static auto* const only = new World;  // leaked, because it is used during exit
  return *only;
}

[[noreturn]] void fail(const std::string& message) { throw sdk::Failure(KBAY_FAILED, message); }

void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  MPI_Error_string(status, text, &length);
  fail(std::string(call) + ": " + text);
}

bool is_finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

// The exit handler. MPI_Finalize waits for all ranks, so a failing rank exits without it, and the
// launcher kills the job. A successful rank sends its round count to the next rank, which can then
// tell if it is waiting for a round that will never come.
void leave(int status, void*) {
  World& all = world();
  if (status != 0 || all.is_broken || all.process != getpid() || is_finalized()) return;
  MPI_Request exit_message = MPI_REQUEST_NULL;
  MPI_Isend(&all.rounds, 1, MPI_INT64_T, all.neighbour(1), kFarewellTag, all.ranks, &exit_message);
  if (all.peer_final_rounds == INT64_MAX)
    MPI_Recv(&all.peer_final_rounds, 1, MPI_INT64_T, all.neighbour(-1), kFarewellTag, all.ranks,
             MPI_STATUS_IGNORE);
  MPI_Wait(&exit_message, MPI_STATUS_IGNORE);
  all.may_finalize.set_value();
  all.main_thread.join();
}

void start_mpi() {
  World& all = world();
  std::promise<int> started;
  std::future<int> status = started.get_future();
  all.main_thread = std::thread([&all, started = std::move(started)]() mutable {
    // Block signals, so that they are delivered to the application's own threads.
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    started.set_value(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &all.thread_level));
    all.may_finalize.get_future().wait();
    MPI_Finalize();
  });
  check(status.get(), "MPI_Init_thread");
}

void require_thread_that_may_call() {
  int is_main = 0;
  if (may_call_from_any_thread()) return;
  MPI_Is_thread_main(&is_main);
  if (is_main == 0)
    fail(
        "MPI was initialized with less than MPI_THREAD_SERIALIZED, so only the thread that did so "
        "may use the ranks");
}

void fail_if_a_rank_has_left() {
  World& all = world();
  int has_come = 0;
  check(MPI_Iprobe(all.neighbour(-1), kFarewellTag, all.ranks, &has_come, MPI_STATUS_IGNORE),
        "MPI_Iprobe");
  if (has_come != 0)
    check(MPI_Recv(&all.peer_final_rounds, 1, MPI_INT64_T, all.neighbour(-1), kFarewellTag,
                   all.ranks, MPI_STATUS_IGNORE),
          "MPI_Recv");
  if (all.peer_final_rounds < all.rounds)
    fail("rank " + to_string(all.neighbour(-1)) + " has ended, and this one still needs it");
}

kbay_status exchange(void*, const void* own, void* all, std::int64_t bytes, kbay_error* error) {
  return sdk::guarded(error, [&] {
    Round round(Round::Kind::exchange);
    std::memcpy(static_cast<char*>(all) + world().job.rank * bytes, own, bytes);
    round.swap_parts(static_cast<char*>(all), bytes);
    round.finish();
  });
}

/// Detects the mpirun of a different MPI, under which every process would think it is the only
/// rank.
void require_launcher(int ranks) {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    const char* const launched = std::getenv(name);
    if (launched != nullptr && launched != to_string(ranks))
      throw sdk::Failure(KBAY_UNAVAILABLE, std::string("the launcher started ") + launched +
                                               " ranks and MPI sees " + to_string(ranks) +
                                               ": use the mpirun of the MPI that is loaded");
  }
}

int lowest_rank_on_machine(MPI_Comm ranks, int rank) {
  MPI_Comm machine = MPI_COMM_NULL;
  check(MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine),
        "MPI_Comm_split_type");
  check(MPI_Bcast(&rank, 1, MPI_INT, 0, machine), "MPI_Bcast");
  MPI_Comm_free(&machine);
  return rank;
}

}  // namespace

const kbay_job& join(double timeout_seconds) {
  World& all = world();
  const std::scoped_lock lock(all.mutex);
  all.timeout_seconds = timeout_seconds;
  if (is_finalized()) fail("the application has finalized MPI");
  if (all.job.ranks > 0) return all.job;

  int was_started = 0;
  MPI_Initialized(&was_started);
  was_started != 0 ? check(MPI_Query_thread(&all.thread_level), "MPI_Query_thread") : start_mpi();
  require_thread_that_may_call();
  check(MPI_Comm_dup(MPI_COMM_WORLD, &all.ranks), "MPI_Comm_dup");
  MPI_Comm_set_errhandler(all.ranks, MPI_ERRORS_RETURN);
  kbay_job job{sizeof job, 0, 0, 0, nullptr, exchange};
  MPI_Comm_rank(all.ranks, &job.rank);
  MPI_Comm_size(all.ranks, &job.ranks);
  require_launcher(job.ranks);
  job.machine = lowest_rank_on_machine(all.ranks, job.rank);
  all.process = getpid();
  if (was_started == 0) on_exit(leave, nullptr);
  return all.job = job;
}

const kbay_job* joined() { return world().job.ranks > 0 ? &world().job : nullptr; }

bool may_call_from_any_thread() { return world().thread_level >= MPI_THREAD_SERIALIZED; }

Round::Round(Kind kind) : lock_(world().mutex), tag_(static_cast<int>(kind)) {
  if (world().process != getpid())
    fail("the ranks were joined before fork, and the child is none of them");
  if (is_finalized()) fail("the application has finalized MPI");
  if (world().is_broken) fail("an earlier failure has ended the job");
  require_thread_that_may_call();
  ++world().rounds;
}

Round::~Round() {
  if (arrivals_.requests.empty() && departures_.requests.empty()) return;
  world().is_broken = true;
  // A cancelled receive must still complete before its buffer is freed. One that a dead rank had
  // begun to fill never completes, and a send cannot be cancelled, so those are left to MPI.
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(1);
  for (MPI_Request& request : arrivals_.requests) {
    if (request != MPI_REQUEST_NULL) MPI_Cancel(&request);
  }
  for (Pending* pending : {&arrivals_, &departures_}) {
    for (MPI_Request& request : pending->requests) {
      int is_done = 0;
      while (MPI_Test(&request, &is_done, MPI_STATUS_IGNORE) == MPI_SUCCESS && is_done == 0 &&
             Clock::now() < deadline)
        std::this_thread::yield();
      if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
    }
  }
}

void Round::send(int to, const char* bytes, std::int64_t count) {
  departures_.peers.push_back(to);
  check(MPI_Isend(bytes, static_cast<int>(count), MPI_BYTE, to, tag_, world().ranks,
                  &departures_.requests.emplace_back(MPI_REQUEST_NULL)),
        "MPI_Isend");
}

void Round::receive(int from, char* bytes, std::int64_t count) {
  arrivals_.peers.push_back(from);
  check(MPI_Irecv(bytes, static_cast<int>(count), MPI_BYTE, from, tag_, world().ranks,
                  &arrivals_.requests.emplace_back(MPI_REQUEST_NULL)),
        "MPI_Irecv");
}

void Round::swap_parts(char* all, std::int64_t part_bytes) {
  const World& here = world();
  for (std::int64_t done = 0; done < part_bytes; done += kLongestMessage) {
    const std::int64_t count = std::min(kLongestMessage, part_bytes - done);
    for (int step = 1; step < here.job.ranks; ++step) {
      receive(here.neighbour(-step), all + here.neighbour(-step) * part_bytes + done, count);
      send(here.neighbour(step), all + here.job.rank * part_bytes + done, count);
    }
  }
}

void Round::finish() {
  wait(arrivals_);
  wait(departures_);
}

// Sleeps briefly when there is no progress, since it may share a core with the compute thread.
void Round::wait(Pending& pending) {
  constexpr std::chrono::duration<double> kEager = std::chrono::microseconds(200);
  constexpr std::chrono::duration<double> kMaxSleep = std::chrono::microseconds(500);
  for (std::size_t i = 0; i < pending.requests.size(); ++i) {
    for (const Clock::time_point start = Clock::now();;) {
      int is_done = 0;
      check(MPI_Test(&pending.requests[i], &is_done, MPI_STATUS_IGNORE), "MPI_Test");
      if (is_done != 0) break;
      const std::chrono::duration<double> idle = Clock::now() - start;
      if (idle < kEager) continue;
      fail_if_a_rank_has_left();
      if (idle.count() > world().timeout_seconds)
        fail("rank " + to_string(pending.peers[i]) + " has not answered for " +
             to_string(static_cast<std::int64_t>(idle.count())) + " s");
      std::this_thread::sleep_for(std::min(idle / 4, kMaxSleep));
    }
  }
  pending = {};
}

}  // namespace kbay::mpi
