#include "transfer.hpp"

#include <algorithm>
#include <cstring>
#include <memory>

namespace kbay::cuda {
namespace {

constexpr std::int64_t kPiece = std::int64_t{2} << 20;
constexpr std::int64_t kSmall = std::int64_t{64}
                                << 10;  // up to this size, the driver's own staging is as fast

/// A pinned double buffer. Each half has an event that marks the end of its transfer.
class Staging {
 public:
  Staging() {
    for (cudaEvent_t& event : copied_)
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
    check(cudaHostAlloc(&memory_, 2 * kPiece, cudaHostAllocDefault), "cudaHostAlloc");
  }

  /// Returns the buffer for the chunk at `offset`, after waiting for its previous transfer.
  [[nodiscard]] char* await(std::int64_t offset) const {
    check(cudaEventSynchronize(copied_[offset / kPiece % 2]), "the stream's work failed");
    return static_cast<char*>(memory_) + offset % (2 * kPiece);
  }

  void mark(std::int64_t offset, cudaStream_t stream) const {
    check(cudaEventRecord(copied_[offset / kPiece % 2], stream), "cudaEventRecord");
  }

 private:
  void* memory_ = nullptr;
  cudaEvent_t copied_[2] = {};
};

/// Each transfer has a Staging to itself, so that none waits for another stream.
struct StagingPool {
  std::mutex mutex;
  std::vector<Staging*> idle;
};

std::shared_ptr<Staging> borrow(const Gpu& gpu) {
  auto& pool = per_gpu<StagingPool>(gpu.index());
  Staging* staging = nullptr;
  if (const std::scoped_lock lock(pool.mutex); !pool.idle.empty()) {
    staging = pool.idle.back();
    pool.idle.pop_back();
  }
  return {staging == nullptr ? new Staging : staging, [&pool](Staging* returned) {
            const std::scoped_lock lock(pool.mutex);
            pool.idle.push_back(returned);
          }};
}

bool needs_staging(const void* host, std::int64_t bytes) {
  if (bytes <= kSmall) return false;
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, host), "cudaPointerGetAttributes");
  return attributes.type == cudaMemoryTypeUnregistered;
}

// cudaMemcpyDefault, because an offloaded "device" tensor is in host memory too.
void copy(char* to, const char* from, std::int64_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
}

}  // namespace

void upload(const Gpu& gpu, char* to, const char* from, std::int64_t bytes, cudaStream_t stream) {
  if (!needs_staging(from, bytes)) return copy(to, from, bytes, stream);
  const std::shared_ptr<Staging> staging = borrow(gpu);
  for (std::int64_t offset = 0; offset < bytes; offset += kPiece) {
    const std::int64_t length = std::min(kPiece, bytes - offset);
    char* const room = staging->await(offset);
    std::memcpy(room, from + offset, length);
    copy(to + offset, room, length, stream);
    staging->mark(offset, stream);
  }
  (void)staging->await(bytes - 1);
}

void download(const Gpu& gpu, char* to, const char* from, std::int64_t bytes, cudaStream_t stream) {
  if (!needs_staging(to, bytes)) return copy(to, from, bytes, stream);
  const std::shared_ptr<Staging> staging = borrow(gpu);
  const auto length = [&](std::int64_t offset) { return std::min(kPiece, bytes - offset); };
  const auto fetch = [&](std::int64_t offset) {
    copy(staging->await(offset), from + offset, length(offset), stream);
    staging->mark(offset, stream);
  };
  fetch(0);
  for (std::int64_t offset = 0; offset < bytes; offset += kPiece) {
    if (offset + kPiece < bytes) fetch(offset + kPiece);
    std::memcpy(to + offset, staging->await(offset), length(offset));
  }
}

}  // namespace kbay::cuda
