#pragma once

#include <cuda.h>

#include <mutex>
#include <vector>

#include "status.hpp"

namespace kbay::cuda {

/// Throws, with the reason, if there is no usable GPU.
int gpu_count();

/// The primary context of one GPU. It and all per-GPU state live until the process exits, since
/// freeing handles, modules or pinned memory would synchronize the whole device.
class Gpu {
 public:
  explicit Gpu(int index);

  [[nodiscard]] int index() const { return index_; }

  /// Makes the context current, and sets the relaxed capture mode so that this thread can work
  /// during a stream capture. It avoids cudaSetDevice, since restoring the previous device would
  /// create a context on an unused GPU.
  [[nodiscard]] std::intptr_t enter() const;
  void leave(std::intptr_t saved) const noexcept;

  class Scope {
   public:
    explicit Scope(const Gpu& gpu) : gpu_(gpu), saved_(gpu.enter()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { gpu_.leave(saved_); }

   private:
    const Gpu& gpu_;
    std::intptr_t saved_;
  };

 private:
  int index_;
  CUcontext context_ = nullptr;
  CUresult (*select_)(CUcontext);
};

/// A per-GPU singleton, created on first use and never destroyed.
template <class T, class... Arguments>
T& per_gpu(int gpu, Arguments... arguments) {
  static auto* const mutex = new std::mutex;
  static auto* const kept = new std::vector<T*>;
  const std::scoped_lock lock(*mutex);
  if (std::ssize(*kept) <= gpu) kept->resize(gpu + 1);
  T*& slot = (*kept)[gpu];
  if (slot == nullptr) slot = new T(arguments...);
  return *slot;
}

}  // namespace kbay::cuda
