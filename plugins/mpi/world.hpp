// The job on top of MPI. Transfers are point-to-point, because MPI's collectives have no f16 or
// bf16, no counts above 2^31, and no timeout.
#pragma once

#include <kbay/plugin.h>
#include <mpi.h>

#include <mutex>
#include <vector>

namespace kbay::mpi {

/// Initializes MPI, unless the application already has.
const kbay_job& join(double timeout_seconds);
/// Null before `join`.
const kbay_job* joined();
bool may_call_from_any_thread();

/// The messages of one collective operation. Between two ranks they arrive in the order sent.
/// Destroying a Round with pending messages marks the job as broken.
class Round {
 public:
  static constexpr std::int64_t kLongestMessage = std::int64_t{1} << 20;  // fits in the CPU cache

  enum class Kind { exchange, collective };

  explicit Round(Kind kind);
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;
  ~Round();

  void send(int to, const char* bytes, std::int64_t count);
  void receive(int from, char* bytes, std::int64_t count);
  /// Sends this rank's part of `all` to the others, and receives theirs.
  void swap_parts(char* all, std::int64_t part_bytes);
  void wait_for_arrivals() { wait(arrivals_); }
  void finish();

 private:
  struct Pending {
    std::vector<MPI_Request> requests;
    std::vector<int> peers;
  };

  static void wait(Pending& pending);

  std::scoped_lock<std::mutex> lock_;
  int tag_;
  Pending arrivals_;
  Pending departures_;
};

}  // namespace kbay::mpi
