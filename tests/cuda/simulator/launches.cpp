#include <unistd.h>

#include <climits>

#include "blocks.hpp"
#include "host_kernels.hpp"
#include "machine.hpp"

using namespace simulator;

namespace {

thread_local bool backwards = false;

/// Whether the variable names a part of the kernel's name. That plants a fault for a rehearsal.
bool is_planted(const char* variable, const HostKernel& kernel) {
  const char* const part = std::getenv(variable);
  const std::size_t name = kernel.text.find("#define ENTRY ");
  return part != nullptr && kernel.text.find(part, name) < kernel.text.find('\n', name);
}

}  // namespace

/// Reverses the order of blocks and threads in the calling thread's launches.
extern "C" void kbay_simulator_run_backwards(bool reversed) { backwards = reversed; }

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* cubin, cudaJitOption*, void**,
                                unsigned, cudaLibraryOption*, void**, unsigned) {
  const Lock held = lock();
  *library = reinterpret_cast<cudaLibrary_t>(&add_kernel(static_cast<const char*>(cubin)));
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  const std::string& text = reinterpret_cast<HostKernel*>(library)->text;
  if (text.find(std::string("#define ENTRY ") + name + "\n") == std::string::npos)
    return fail(cudaErrorSymbolNotFound, std::string("no kernel ") + name);
  *kernel = reinterpret_cast<cudaKernel_t>(library);
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, const void*) { return cudaSuccess; }

cudaError_t cudaLaunchKernel(const void* function, dim3 blocks, dim3 threads, void** parameters,
                             size_t, cudaStream_t stream) {
  constexpr std::size_t kMostParameterBytes = 32764;
  const Lock held = lock();
  const auto& kernel = *static_cast<const HostKernel*>(function);
  if (kernel.compiled == nullptr) compile_kernels();
  const SimulatedKernel& compiled = *kernel.compiled;
  if (blocks.x == 0 || blocks.x > INT_MAX || threads.x == 0 || threads.x > 1024 ||
      threads.x % 32 != 0 || blocks.y * blocks.z * threads.y * threads.z != 1) {
    return fail(cudaErrorInvalidConfiguration, "the grid is empty, too large or not a line");
  }
  if (compiled.argument_bytes + compiled.buffers * sizeof(char*) > kMostParameterBytes)
    return fail(cudaErrorInvalidValue, "the parameters are too large");

  const auto* first = static_cast<const char*>(parameters[0]);
  const std::vector<char> arguments(first, first + compiled.argument_bytes);
  std::vector<char*> buffers;
  for (int i = 1; i <= compiled.buffers; ++i)
    buffers.push_back(*static_cast<char**>(parameters[i]));
  const auto has = [&](const char* word) { return kernel.text.find(word) != std::string::npos; };
  const Grid grid{&compiled, blocks.x, threads.x, backwards, has("BARRIER") || has("SHUFFLE")};
  return enqueue(stream, [=, &kernel] {
    while (is_planted("KBAY_SIMULATOR_HANG", kernel)) pause();
    if (is_planted("KBAY_SIMULATOR_ILLEGAL_ADDRESS", kernel))
      sticky_error() = cudaErrorIllegalAddress;
    run_grid(grid, [&] { compiled.call(arguments.data(), buffers.data()); });
  });
}
