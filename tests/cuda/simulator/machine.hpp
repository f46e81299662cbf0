// The GPU simulator: a machine with two GPUs. With LD_PRELOAD it replaces NVIDIA's libraries under
// the unmodified plugin. Work runs as late as CUDA's rules allow, which exposes missing
// synchronization.
#pragma once

#include <cuda_runtime_api.h>
#include <library_types.h>

#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace simulator {

constexpr int kGpus = 2;
using Work = std::function<void()>;
using Lock = std::unique_lock<std::recursive_mutex>;

/// The global lock that every simulated API call holds.
Lock lock();
/// The GPU whose context is current on this thread, or -1.
int& current_gpu();
/// Once set, it is what every later launch and synchronization of the process returns.
cudaError_t& sticky_error();

struct Capture {
  bool global = false;
  bool spoiled = false;
  bool ended = false;
  bool blocks_default_stream = false;  ///< it began on a stream without cudaStreamNonBlocking
  std::vector<Work> work{};
};

class Stream {
 public:
  explicit Stream(int gpu) : gpu_(gpu) {}

  [[nodiscard]] int gpu() const { return gpu_; }
  /// Queues the work, or adds it to the active capture.
  void push(Work work);
  /// The number of work items pushed so far.
  [[nodiscard]] std::size_t end() const { return done_ + queue_.size(); }
  void run_until(std::size_t mark);
  [[nodiscard]] bool is_capturing() const { return capture && !capture->ended; }

  std::shared_ptr<Capture> capture;
  bool is_blocking = false;  ///< it synchronizes with the legacy default stream

 private:
  int gpu_;
  std::size_t done_ = 0;
  std::deque<Work> queue_;
};

/// Null is the current GPU's default stream. Streams are never freed, since events may outlive
/// them.
Stream& stream_at(cudaStream_t stream);
/// Fails unless the stream's GPU is the current one.
cudaError_t enqueue(cudaStream_t stream, Work work);

/// Prints why a call is refused, and returns `status`.
template <class Status>
Status refuse(Status status, const std::string& reason) {
  std::fprintf(stderr, "GPU simulator: %s\n", reason.c_str());
  return status;
}

/// Leaves an error for cudaGetLastError, as the real calls do.
cudaError_t fail(cudaError_t status, const std::string& reason);

double read_element(cudaDataType type, const void* memory, std::int64_t index);
void write_element(cudaDataType type, void* memory, std::int64_t index, double value);
std::int64_t size_of(cudaDataType type);
/// Reduces the mantissa to TF32's ten bits.
double as_tf32(double value);

}  // namespace simulator
