#include "gpu.hpp"

#include <cudaTypedefs.h>
#include <fmt/format.h>

namespace kbay::cuda {
namespace {

// Linking libcuda would keep the plugin from loading where there is no driver.
template <class Function>
Function driver_function(const char* name) {
  void* address = nullptr;
  cudaDriverEntryPointQueryResult found{};
  check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, &found), name);
  if (found != cudaDriverEntryPointSuccess)
    throw sdk::Failure(KBAY_UNAVAILABLE, fmt::format("the driver has no {}", name));
  return reinterpret_cast<Function>(address);
}

struct Driver {
  PFN_cuDeviceGet_v2000 device = driver_function<decltype(device)>("cuDeviceGet");
  PFN_cuDevicePrimaryCtxRetain_v7000 retain =
      driver_function<decltype(retain)>("cuDevicePrimaryCtxRetain");
  PFN_cuCtxGetCurrent_v4000 current = driver_function<decltype(current)>("cuCtxGetCurrent");
  PFN_cuCtxSetCurrent_v4000 select = driver_function<decltype(select)>("cuCtxSetCurrent");
  PFN_cuGetErrorString_v6000 explain = driver_function<decltype(explain)>("cuGetErrorString");

  void require(CUresult result, const char* what) const {
    if (result == CUDA_SUCCESS) return;
    const char* cause = nullptr;
    explain(result, &cause);
    throw sdk::Failure(KBAY_UNAVAILABLE,
                       fmt::format("{}: {}", what, cause == nullptr ? "an unknown error" : cause));
  }
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

// enter() returns the thread's previous context, with its capture mode in the pointer's low bits.
constexpr std::intptr_t kModeBits = 3;

}  // namespace

int gpu_count() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return count;
  clear_error(status);
  int version = 0;
  clear_error(cudaDriverGetVersion(&version));
  std::string reason = cudaGetErrorString(status);
  if (status == cudaErrorInsufficientDriver) {
    reason = version == 0
                 ? "no NVIDIA driver is installed (libcuda.so.1 does not load)"
                 : fmt::format("the NVIDIA driver is for CUDA {}.{}, and this build needs {}",
                               version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
  }
  throw sdk::Failure(KBAY_UNAVAILABLE, reason);
}

Gpu::Gpu(int index) : index_(index), select_(driver().select) {
  CUdevice device = 0;
  driver().require(driver().device(&device, index), "cannot find the GPU");
  driver().require(driver().retain(&context_, device), "cannot make a context");
}

std::intptr_t Gpu::enter() const {
  CUcontext before = nullptr;
  driver().require(driver().current(&before), "cannot read the current context");
  if (before != context_) driver().require(driver().select(context_), "cannot use the context");
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  const cudaError_t status = cudaThreadExchangeStreamCaptureMode(&mode);
  if (status != cudaSuccess && before != context_) driver().select(before);
  check(status, "cudaThreadExchangeStreamCaptureMode");
  return reinterpret_cast<std::intptr_t>(before) | mode;
}

void Gpu::leave(std::intptr_t saved) const noexcept {
  auto mode = static_cast<cudaStreamCaptureMode>(saved & kModeBits);
  clear_error(cudaThreadExchangeStreamCaptureMode(&mode));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto* const before = reinterpret_cast<CUcontext>(saved & ~kModeBits);
  if (before != context_) select_(before);
}

}  // namespace kbay::cuda
