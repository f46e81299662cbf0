#include "loops.hpp"

#include <algorithm>

namespace kbay::cpu {

std::vector<Loop> merged(const std::vector<Loop>& loops) {
  std::vector<Loop> result;
  for (const Loop& inner : loops) {
    if (inner.size == 1) continue;
    const auto continues = [&](Index outer_stride, Index stride) {
      return outer_stride == stride * inner.size;
    };
    if (!result.empty() && result.back().reduced == inner.reduced &&
        std::equal(result.back().strides.begin(), result.back().strides.end(),
                   inner.strides.begin(), continues)) {
      result.back().size *= inner.size;
      result.back().strides = inner.strides;
    } else {
      result.push_back(inner);
    }
  }
  return result;
}

}  // namespace kbay::cpu
