// The CUDA runtime's errors as exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <kbay/sdk/boundary.hpp>

namespace kbay::cuda {

/// Clears an error that cannot be reported, so that the application's cudaGetLastError never sees
/// it.
inline void clear_error(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
}

inline void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) [[likely]]
    return;
  clear_error(status);
  const kbay_status other = status == cudaErrorCudartUnloading ? KBAY_UNAVAILABLE : KBAY_FAILED;
  throw sdk::Failure(status == cudaErrorMemoryAllocation ? KBAY_OUT_OF_MEMORY : other,
                     std::string(call) + ": " + cudaGetErrorString(status));
}

inline cudaStream_t stream_of(kbay_stream stream) { return static_cast<cudaStream_t>(stream); }

}  // namespace kbay::cuda
