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

/// Of one tensor, in elements, at an iteration of the loops. The last loop is the innermost.
Index offset_at(const std::vector<Loop>& loops, Index iteration, std::size_t tensor);

/// Equal units of work, shared among threads in runs that are worth handing over.
class WorkPartition {
 public:
  /// `work` is that of one unit, in vector operations times elements.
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

/// Any thread may call this.
inline void report_bad_index(const kbay_run& run) {
  std::atomic_ref(*sdk::address<std::int32_t>(run.fault))
      .store(KBAY_FAULT_BAD_INDEX, std::memory_order_relaxed);
}

}  // namespace kbay::cpu
