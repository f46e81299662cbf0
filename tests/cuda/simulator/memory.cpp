// Device memory is host memory of the exact size, so that ASan sees an overrun by one byte.
#include "memory.hpp"

#include <sys/mman.h>

#include <cstring>
#include <map>
#include <utility>

#include "counts.hpp"
#include "streams.hpp"

using namespace simulator;

namespace {

constexpr int kNoGpu = -1;  // the owner of a host pool until a GPU is given access
constexpr std::size_t kCapacity = std::size_t{80} << 30;

std::map<const char*, std::size_t>& pinned() {
  static auto* const blocks = new std::map<const char*, std::size_t>;
  return *blocks;
}

bool is_pinned(const void* memory) {
  auto block = pinned().upper_bound(static_cast<const char*>(memory));
  if (block == pinned().begin()) return false;
  --block;
  return memory < block->first + block->second;
}

// A dry run takes address space that is never reused, and of which it touches few pages.
constexpr std::size_t kDryRunSpace = std::size_t{1} << 40;

char* dry_run_space() {
  static void* const start = mmap(nullptr, kDryRunSpace, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return static_cast<char*>(start);
}

void release(void* memory) {
  if (!is_dry_run()) std::free(memory);
}

cudaError_t allocate(void** memory, std::size_t bytes, const char* call) {
  const Lock held = lock();
  if (const cudaError_t status = risk_captures(call); status != cudaSuccess) return status;
  if (static std::size_t used = 0; is_dry_run()) {
    *memory = dry_run_space() + std::exchange(used, used + bytes / 256 * 256 + 256);
    return cudaSuccess;
  }
  if (bytes > kCapacity || posix_memalign(memory, 256, bytes) != 0)
    return fail(cudaErrorMemoryAllocation, "out of memory");
  std::memset(*memory, 0xff, bytes);
  return cudaSuccess;
}

}  // namespace

bool simulator::is_dry_run_memory(const void* address) {
  return address >= dry_run_space() && address < dry_run_space() + kDryRunSpace;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  *pool = reinterpret_cast<cudaMemPool_t>(new int(
      properties->location.type == cudaMemLocationTypeHost ? kNoGpu : properties->location.id));
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t pool, const cudaMemAccessDesc* access, size_t) {
  if (access->flags == cudaMemAccessFlagsProtReadWrite)
    *reinterpret_cast<int*>(pool) = access->location.id;
  return cudaSuccess;
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  delete reinterpret_cast<int*>(pool);
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** memory, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  if (*reinterpret_cast<int*>(pool) != stream_at(stream).gpu())
    return fail(cudaErrorInvalidValue, "the pool is another GPU's");
  return allocate(memory, bytes, "cudaMallocFromPoolAsync");
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  return enqueue(stream, [memory] { release(memory); });
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return allocate(memory, bytes, "cudaMalloc");
}

cudaError_t cudaFree(void* memory) {
  release(memory);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  const Lock held = lock();
  const cudaError_t status = allocate(memory, bytes, "cudaHostAlloc");
  if (status == cudaSuccess) pinned()[static_cast<char*>(*memory)] = bytes;
  return status;
}

cudaError_t cudaFreeHost(void* memory) {
  const Lock held = lock();
  pinned().erase(static_cast<char*>(memory));
  return cudaFree(memory);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* memory) {
  const Lock held = lock();
  attributes->type = is_pinned(memory) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  constexpr std::size_t kMostInDryRun = 1 << 20;
  if (is_dry_run() && bytes > kMostInDryRun) return cudaSuccess;
  // A dry run's results mean nothing, and neither do the faults that its kernels report.
  if (is_dry_run() && !is_dry_run_memory(to))
    return enqueue(stream, [=] { std::memset(to, 0, bytes); });
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return enqueue(stream, [=] { std::memset(to, value, bytes); });
}
