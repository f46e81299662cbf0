// Host memory that is kept between calls, because new pages cost more than most kernels that fill
// them.
#pragma once

#include <kbay/kbay.hpp>

namespace kbay::python {

/// A plan whose results are all smaller leaves them to the allocator, which keeps such pages
/// anyway.
constexpr std::int64_t kLeastPooledBytes = 128 << 10;

/// From a result's first element to the end of its last.
std::int64_t bytes_spanned(const TensorSpec& spec);

/// A result whose memory returns to the pool when its last user drops it.
Tensor pooled_tensor(const TensorSpec& spec);

/// Workspaces are shared by all plans, so that memory grows with the largest plan and not with the
/// number of shapes.
class Workspace {
 public:
  Workspace(const Backend& backend, std::int64_t bytes);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  Tensor tensor;
};

/// kbay.empty_cache
void release_idle_memory();

}  // namespace kbay::python
