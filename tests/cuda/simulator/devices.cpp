// The simulated GPUs and their contexts, with NVIDIA's published figures for an H100.
#include <cuda.h>

#include <cstring>
#include <map>

#include "machine.hpp"

using namespace simulator;

namespace {

std::int64_t contexts[kGpus];

int setting(const char* variable, int otherwise) {
  const char* const value = std::getenv(variable);
  return value == nullptr ? otherwise : std::stoi(value);
}

CUresult get_device(CUdevice* device, int index) {
  *device = index;
  return index < kGpus ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult retain_context(CUcontext* context, CUdevice device) {
  *context = reinterpret_cast<CUcontext>(&contexts[device]);
  return CUDA_SUCCESS;
}

CUresult get_context(CUcontext* context) {
  *context = nullptr;
  return current_gpu() < 0 ? CUDA_SUCCESS : retain_context(context, current_gpu());
}

CUresult set_context(CUcontext context) {
  current_gpu() = context == nullptr
                      ? -1
                      : static_cast<int>(reinterpret_cast<std::int64_t*>(context) - contexts);
  return CUDA_SUCCESS;
}

CUresult explain(CUresult, const char** text) {
  *text = "the simulator refused";
  return CUDA_SUCCESS;
}

}  // namespace

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* found) {
  const std::map<std::string, void*> functions{
      {"cuDeviceGet", reinterpret_cast<void*>(get_device)},
      {"cuDevicePrimaryCtxRetain", reinterpret_cast<void*>(retain_context)},
      {"cuCtxGetCurrent", reinterpret_cast<void*>(get_context)},
      {"cuCtxSetCurrent", reinterpret_cast<void*>(set_context)},
      {"cuGetErrorString", reinterpret_cast<void*>(explain)}};
  *function = functions.at(symbol);
  if (found != nullptr) *found = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = setting("KBAY_SIMULATOR_DRIVER", CUDART_VERSION);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kGpus;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  std::fputs("GPU simulator: a guest may not wait for the whole device\n", stderr);
  std::abort();
}

cudaError_t cudaSetDevice(int gpu) {
  current_gpu() = gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = std::max(current_gpu(), 0);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {};
  std::strcpy(properties->name, "a simulator on the host, not a GPU");
  properties->major = setting("KBAY_SIMULATOR_SM", 90) / 10;
  properties->minor = setting("KBAY_SIMULATOR_SM", 90) % 10;
  properties->multiProcessorCount = 132;
  properties->memoryBusWidth = 5120;
  properties->totalGlobalMem = std::size_t{80} << 30;
  properties->memoryPoolsSupported = 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  *value = which == cudaDevAttrClockRate ? 1'980'000 : 2'619'000;
  const bool known = which == cudaDevAttrClockRate || which == cudaDevAttrMemoryClockRate;
  return known ? cudaSuccess : fail(cudaErrorInvalidValue, "an attribute that is not simulated");
}
