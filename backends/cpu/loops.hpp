#pragma once

#include <atomic>
#include <kbay/sdk/engine.hpp>
#include <ops/loops.hpp>
#include <vector>

#include "kernels.hpp"

namespace kbay::cpu {

using sdk::iterations;
using sdk::Loop;
using sdk::merged;

/// One tensor's element offset at an iteration of the loops. The last loop is the innermost.
Index offset_at(const std::vector<Loop>& loops, Index iteration, std::size_t tensor);

/// Divides equal units of work among threads, in tasks large enough to amortize the dispatch.
class WorkPartition {
 public:
  /// `work` is the cost of one unit: elements times vector operations per element.
  WorkPartition(Index units, Index work, const kbay_host& host);

  [[nodiscard]] Index workers() const { return tasks_ > 1 ? host_.threads : 1; }

  /// Calls `body(first, last, worker)`.
  template <class Body>
  void run(Body body) const {
    sdk::parallel_for(host_, tasks_, [&](Index task, int worker) {
      body(task * per_task_, std::min((task + 1) * per_task_, units_), worker);
    });
  }

 private:
  const kbay_host& host_;
  Index units_;
  Index per_task_;
  Index tasks_;
};

inline bool is_deterministic(const kbay_target& target) {
  return (target.policy & KBAY_POLICY_DETERMINISTIC) != 0;
}

/// Sets the run's fault flag. Thread-safe.
inline void report_bad_index(const kbay_run& run) {
  std::atomic_ref(*sdk::address<std::int32_t>(run.fault))
      .store(KBAY_FAULT_BAD_INDEX, std::memory_order_relaxed);
}

}  // namespace kbay::cpu
