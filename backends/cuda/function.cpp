#include "function.hpp"

#include <climits>
#include <codegen/chain.hpp>
#include <unordered_map>
#include <utility>

#include "compiler.hpp"
#include "gpu.hpp"

namespace kbay::cuda {
namespace {

struct Loaded {
  std::mutex mutex;  // per kernel, so that threads can compile different kernels in parallel
  std::string cubin;
  cudaKernel_t kernel = nullptr;
};

struct Library {
  std::mutex mutex;
  std::unordered_map<std::string, Loaded> by_text;

  Loaded& entry(const std::string& text) {
    const std::scoped_lock lock(mutex);
    return by_text[text];
  }
};

cudaKernel_t load(const std::string& cubin, const std::string& name) {
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "cudaLibraryLoadData");
  cudaKernel_t kernel = nullptr;
  check(cudaLibraryGetKernel(&kernel, library, name.c_str()), "cudaLibraryGetKernel");
  // CUDA loads modules lazily. Force the load here, so that the first launch does not block.
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "cudaFuncGetAttributes");
  return kernel;
}

}  // namespace

Function::Function(const codegen::Source& source, const kbay_target& target) {
  Loaded& loaded = per_gpu<Library>(target.device->index).entry(source.text);
  const std::scoped_lock lock(loaded.mutex);
  if (loaded.cubin.empty())
    loaded.cubin = cached_cubin(source, target.device->architecture, *target.host);
  if (loaded.kernel == nullptr) loaded.kernel = load(loaded.cubin, source.name);
  kernel_ = loaded.kernel;
}

void Function::launch(std::int64_t blocks, void** parameters, kbay_stream stream) const {
  if (blocks == 0) return;
  if (blocks > INT_MAX) throw sdk::Failure(KBAY_UNSUPPORTED, "it needs more than 2^31 blocks");
  check(cudaLaunchKernel(kernel_, dim3(blocks), dim3(codegen::kThreads), parameters, 0,
                         stream_of(stream)),
        "cudaLaunchKernel");
}

LoadedProgram::LoadedProgram(BatchedProgram program, const kbay_target& target)
    : program_(std::move(program)) {
  for (Batch& batch : program_.batches) {
    functions_.emplace_back(batch.source(), target);
    batch.members[0].source = {};
  }
}

void LoadedProgram::run(const kbay_run& run) const {
  constexpr std::size_t kMostBuffers = codegen::Chain::kMaxOperands + 1;
  for (std::size_t index = 0; index < functions_.size(); ++index) {
    const Batch& batch = program_.batches[index];
    if (batch.capacity > 0) {
      alignas(16) std::byte parameter[kMostParameterBytes];
      void* parameters[] = {parameter};
      functions_[index].launch(batch.write_parameter(run, parameter), parameters, run.stream);
      continue;
    }
    const codegen::Launch& launch = batch.members[0];
    if (is_idle(launch, run)) continue;
    char* addresses[kMostBuffers] = {};
    void* parameters[kMostBuffers + 1] = {const_cast<std::byte*>(launch.arguments.data())};
    for (std::size_t i = 0; i < launch.buffers.size(); ++i) {
      addresses[i] = sdk::address(launch.buffers[i].in(run));
      parameters[i + 1] = static_cast<void*>(&addresses[i]);
    }
    functions_[index].launch(launch.blocks, parameters, run.stream);
  }
}

}  // namespace kbay::cuda
