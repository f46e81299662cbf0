#include "memory_pool.hpp"

#include <algorithm>
#include <deque>
#include <mutex>

namespace kbay::python {
namespace {

/// A block is reused only for its exact size, as the next step of a training loop asks for. The
/// idle blocks never take more than was once in use together.
struct Pool {
  std::mutex mutex;
  std::vector<Tensor> workspaces;
  std::deque<Tensor> blocks;  // the most recently used is first
  std::int64_t idle_bytes = 0;
  std::int64_t used_bytes = 0;
  std::int64_t most_used_bytes = 0;

  Tensor take(std::int64_t bytes) {
    const std::scoped_lock lock(mutex);
    Tensor block;
    if (const auto found = std::ranges::find(blocks, bytes, &Tensor::size); found != blocks.end()) {
      block = std::move(*found);
      blocks.erase(found);
      idle_bytes -= bytes;
    } else {
      block = Tensor::empty(DType::u8, {bytes});
    }
    used_bytes += bytes;
    most_used_bytes = std::max(most_used_bytes, used_bytes);
    return block;
  }

  void give_back(const Tensor& block) {
    const std::scoped_lock lock(mutex);
    used_bytes -= block.size();
    idle_bytes += block.size();
    blocks.push_front(block);
    for (; idle_bytes > most_used_bytes; blocks.pop_back()) idle_bytes -= blocks.back().size();
  }
};

Pool& pool() {
  static auto* const only = new Pool;  // a thread may still run while Python exits
  return *only;
}

}  // namespace

std::int64_t bytes_spanned(const TensorSpec& spec) {
  std::int64_t elements = 1;
  for (std::size_t axis = 0; axis < spec.shape.size(); ++axis) {
    if (spec.shape[axis] == 0) return 0;
    elements += (spec.shape[axis] - 1) * spec.strides[axis];
  }
  return elements * size_of(spec.dtype);
}

Tensor pooled_tensor(const TensorSpec& spec) {
  const Tensor block = pool().take(bytes_spanned(spec));
  const std::shared_ptr<void> owner(block.mutable_data(),
                                    [block](void*) { pool().give_back(block); });
  return Tensor::wrap(owner.get(), {spec.dtype, spec.shape, spec.strides}, owner);
}

Workspace::Workspace(const Backend& backend, std::int64_t bytes) {
  if (bytes == 0) return;
  if (const std::scoped_lock lock(pool().mutex); !pool().workspaces.empty()) {
    tensor = std::move(pool().workspaces.back());
    pool().workspaces.pop_back();
  }
  if (tensor && tensor.size() >= bytes) return;
  tensor = {};
  tensor = backend.empty(DType::u8, {bytes});
}

Workspace::~Workspace() {
  if (!tensor) return;
  const std::scoped_lock lock(pool().mutex);
  pool().workspaces.push_back(std::move(tensor));
}

void release_idle_memory() {
  const std::scoped_lock lock(pool().mutex);
  pool().workspaces.clear();
  pool().blocks.clear();
  pool().idle_bytes = 0;
  pool().most_used_bytes = pool().used_bytes;
}

}  // namespace kbay::python
