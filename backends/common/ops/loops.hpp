// Loop nests over several strided tensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace kbay::sdk {

/// One axis of an iteration over several tensors.
struct Loop {
  std::int64_t size = 1;
  std::vector<std::int64_t> strides{};  ///< for each tensor, in elements
  bool reduced = false;
};

/// Drops loops of size 1, and merges adjacent loops that are contiguous in every tensor. The
/// innermost loop comes last.
inline std::vector<Loop> merged(const std::vector<Loop>& loops) {
  std::vector<Loop> result;
  for (const Loop& inner : loops) {
    if (inner.size == 1) continue;
    const auto continues = [&](std::int64_t outer_stride, std::int64_t stride) {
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

inline std::int64_t iterations(const std::vector<Loop>& loops) {
  std::int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.size;
  return count;
}

}  // namespace kbay::sdk
