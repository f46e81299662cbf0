#include "loops.hpp"

#include <algorithm>

namespace kbay::cpu {

Index offset_at(const std::vector<Loop>& loops, Index iteration, std::size_t tensor) {
  Index offset = 0;
  for (std::size_t i = loops.size(); i-- > 1; iteration /= loops[i].size)
    offset += iteration % loops[i].size * loops[i].strides[tensor];
  return loops.empty() ? 0 : offset + iteration * loops[0].strides[tensor];
}

WorkPartition::WorkPartition(Index units, Index work, const kbay_host& host)
    : host_(host), units_(units) {
  constexpr Index kTaskWork = 1 << 16;
  constexpr Index kTasksPerThread = 16;
  per_task_ = std::max(ceil_div(kTaskWork, std::max<Index>(work, 1)),
                       ceil_div(units, kTasksPerThread * host.threads));
  tasks_ = ceil_div(units, per_task_);
}

}  // namespace kbay::cpu
