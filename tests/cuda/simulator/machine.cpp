#include "machine.hpp"

#include <bit>
#include <kbay/half.hpp>
#include <utility>

#include "counts.hpp"
#include "streams.hpp"

namespace simulator {
namespace {

thread_local cudaError_t last_error = cudaSuccess;

}  // namespace

Lock lock() {
  static auto* const mutex = new std::recursive_mutex;
  return Lock(*mutex);
}

int& current_gpu() {
  thread_local int gpu = -1;
  return gpu;
}

cudaError_t& sticky_error() {
  static cudaError_t error = cudaSuccess;
  return error;
}

Counts& counts() {
  static Counts totals;
  return totals;
}

bool is_dry_run() {
  static const bool is_set = std::getenv("KBAY_SIMULATOR_DRY_RUN") != nullptr;
  return is_set;
}

void Stream::push(Work work) {
  is_capturing() ? capture->work.push_back(std::move(work)) : queue_.push_back(std::move(work));
}

void Stream::run_until(std::size_t mark) {
  while (done_ < mark) {
    const Work work = std::move(queue_.front());
    queue_.pop_front();
    ++done_;
    work();
  }
}

Stream& stream_at(cudaStream_t stream) {
  static auto* const defaults = new std::vector<Stream>{Stream(0), Stream(1)};
  return stream == nullptr ? (*defaults)[std::max(current_gpu(), 0)]
                           : *reinterpret_cast<Stream*>(stream);
}

cudaError_t enqueue(cudaStream_t stream, Work work) {
  const Lock held = lock();
  if (stream_at(stream).gpu() != current_gpu())
    return fail(cudaErrorInvalidResourceHandle, "the stream's GPU is not the current one");
  if (sticky_error() != cudaSuccess) return sticky_error();
  if (const cudaError_t status = stream == nullptr ? use_default_stream() : cudaSuccess;
      status != cudaSuccess)
    return status;
  stream_at(stream).push(std::move(work));
  return cudaSuccess;
}

cudaError_t fail(cudaError_t status, const std::string& reason) {
  return last_error = refuse(status, reason);
}

double read_element(cudaDataType type, const void* memory, std::int64_t index) {
  if (type == CUDA_R_16F)
    return static_cast<float>(static_cast<const kbay::Float16*>(memory)[index]);
  if (type == CUDA_R_16BF)
    return static_cast<float>(static_cast<const kbay::BFloat16*>(memory)[index]);
  if (type == CUDA_R_8I) return static_cast<const std::int8_t*>(memory)[index];
  if (type == CUDA_R_32I) return static_cast<const std::int32_t*>(memory)[index];
  return type == CUDA_R_32F ? static_cast<const float*>(memory)[index]
                            : static_cast<const double*>(memory)[index];
}

void write_element(cudaDataType type, void* memory, std::int64_t index, double value) {
  const auto narrow = static_cast<float>(value);
  if (type == CUDA_R_16F) static_cast<kbay::Float16*>(memory)[index] = kbay::Float16(narrow);
  if (type == CUDA_R_16BF) static_cast<kbay::BFloat16*>(memory)[index] = kbay::BFloat16(narrow);
  if (type == CUDA_R_32F) static_cast<float*>(memory)[index] = narrow;
  if (type == CUDA_R_32I)
    static_cast<std::int32_t*>(memory)[index] = static_cast<std::int32_t>(value);
  if (type == CUDA_R_64F) static_cast<double*>(memory)[index] = value;
}

std::int64_t size_of(cudaDataType type) {
  if (type == CUDA_R_64F) return 8;
  if (type == CUDA_R_8I) return 1;
  return type == CUDA_R_32F || type == CUDA_R_32I ? 4 : 2;
}

double as_tf32(double value) {
  if (value != value) return value;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(static_cast<float>(value)) + 0x1000) &
                              ~0x1fffU);
}

}  // namespace simulator

cudaError_t cudaGetLastError() { return std::exchange(simulator::last_error, cudaSuccess); }

// The stub driver counts these.
extern "C" long kbay_loaded_kernels, kbay_unloaded_libraries;

simulator::Counts kbay_simulator_take_counts() {
  const simulator::Lock held = simulator::lock();
  simulator::counts().compiled_by_cudnn = std::exchange(kbay_loaded_kernels, 0);
  simulator::counts().unloaded_by_cudnn = std::exchange(kbay_unloaded_libraries, 0);
  return std::exchange(simulator::counts(), {});
}
