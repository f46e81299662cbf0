// These tests run both on a real GPU and on the GPU simulator.
#pragma once

#include <cuda_runtime_api.h>

#include "parity/harness.hpp"

#define CUDA(call) REQUIRE((call) == cudaSuccess)

namespace test {

inline Backend cuda() { return runtime().backend("cuda"); }

inline std::shared_ptr<CUstream_st> new_stream() {
  cudaStream_t stream = nullptr;
  CUDA(cudaSetDevice(0));
  CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

}  // namespace test
