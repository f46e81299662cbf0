#pragma once

#include "gpu.hpp"

/// A GPU as one Runtime has opened it.
struct kbay_device {
  const kbay::cuda::Gpu& gpu;
  cudaMemPool_t pool = nullptr;
  std::string details{};
  std::once_flag has_host_pool{};
  cudaMemPool_t host_pool = nullptr;
};

namespace kbay::cuda {

extern const kbay_device_api kDeviceApi;
extern const kbay_replay_api kReplayApi;

template <class Action>
kbay_status on_device(kbay_device* device, kbay_error* error, Action action) noexcept {
  return sdk::guarded(error, [&] {
    const Gpu::Scope scope(device->gpu);
    action();
  });
}

/// Frees a resource and ignores errors, since this may run at exit, after CUDA has shut down.
template <class Release>
void release_on(kbay_device* device, Release release) noexcept {
  kbay_error ignored{};
  on_device(device, &ignored, [&] { clear_error(release()); });
}

inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "cudaStreamIsCapturing");
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace kbay::cuda
