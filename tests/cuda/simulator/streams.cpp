// Streams, events, captures and graphs.
#include "streams.hpp"

#include <utility>

using namespace simulator;

namespace {

using Clock = std::chrono::steady_clock;

struct Event {
  Stream* stream = nullptr;
  std::size_t mark = 0;
  std::shared_ptr<Capture> capture;
  std::shared_ptr<Clock::time_point> reached;
};

using Graph = std::shared_ptr<Capture>;

Event& event_at(cudaEvent_t event) { return *reinterpret_cast<Event*>(event); }

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;
std::vector<Graph>& open_captures() {
  static auto* const captures = new std::vector<Graph>;
  return *captures;
}

cudaError_t spoil(Capture& capture, const std::string& reason) {
  capture.spoiled = true;
  return fail(cudaErrorStreamCaptureUnsupported, reason);
}

}  // namespace

cudaError_t simulator::risk_captures(const char* call) {
  for (const Graph& capture : open_captures()) {
    if (capture->global && thread_mode != cudaStreamCaptureModeRelaxed)
      return spoil(*capture, std::string(call) + " during a global capture");
  }
  return cudaSuccess;
}

cudaError_t simulator::use_default_stream() {
  for (const Graph& capture : open_captures()) {
    if (capture->blocks_default_stream)
      return spoil(*capture, "work on the default stream while a blocking stream is captured");
  }
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  *stream = reinterpret_cast<cudaStream_t>(new Stream(current_gpu()));
  stream_at(*stream).is_blocking = (flags & cudaStreamNonBlocking) == 0;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Lock held = lock();
  stream_at(stream).run_until(stream_at(stream).end());
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  const Lock held = lock();
  Stream& stream = stream_at(handle);
  if (stream.is_capturing()) return spoil(*stream.capture, "a wait for a captured stream");
  stream.run_until(stream.end());
  return sticky_error() != cudaSuccess ? sticky_error() : risk_captures("cudaStreamSynchronize");
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = reinterpret_cast<cudaEvent_t>(new Event);
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete &event_at(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  const Lock held = lock();
  Stream& stream = stream_at(handle);
  const auto reached = std::make_shared<Clock::time_point>();
  const cudaError_t status = enqueue(handle, [reached] { *reached = Clock::now(); });
  event_at(event) = {&stream, stream.end(), stream.is_capturing() ? stream.capture : nullptr,
                     reached};
  return status;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t which, unsigned) {
  const Lock held = lock();
  const Event event = event_at(which);
  Stream& stream = stream_at(handle);
  if (event.capture) stream.capture = event.capture;
  if (event.capture || event.stream == nullptr) return cudaSuccess;
  if (stream.is_capturing()) return spoil(*stream.capture, "a wait for work outside the capture");
  stream.push([event] { event.stream->run_until(event.mark); });
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t which) {
  const Lock held = lock();
  const Event& event = event_at(which);
  if (event.stream != nullptr) event.stream->run_until(event.mark);
  return risk_captures("cudaEventSynchronize");
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t stop) {
  const Lock held = lock();
  const Clock::time_point end = *event_at(stop).reached;
  if (end == Clock::time_point()) return fail(cudaErrorNotReady, "the event is not yet reached");
  *milliseconds = std::chrono::duration<float, std::milli>(end - *event_at(start).reached).count();
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const Lock held = lock();
  *status = stream_at(stream).is_capturing() ? cudaStreamCaptureStatusActive
                                             : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  const Lock held = lock();
  Stream& stream = stream_at(handle);
  if (handle == nullptr || stream.is_capturing())
    return fail(cudaErrorIllegalState, "this stream cannot begin a capture");
  stream.capture = std::make_shared<Capture>(Capture{mode == cudaStreamCaptureModeGlobal});
  stream.capture->blocks_default_stream = stream.is_blocking;
  open_captures().push_back(stream.capture);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Lock held = lock();
  const Graph capture = std::exchange(stream_at(stream).capture, nullptr);
  capture->ended = true;
  std::erase(open_captures(), capture);
  if (capture->spoiled) return fail(cudaErrorStreamCaptureInvalidated, "the capture was spoiled");
  *graph = reinterpret_cast<cudaGraph_t>(new Graph(capture));
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* made, cudaGraph_t graph, unsigned long long) {
  *made = reinterpret_cast<cudaGraphExec_t>(new Graph(*reinterpret_cast<Graph*>(graph)));
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  const Lock held = lock();
  if (stream_at(stream).is_capturing())
    return spoil(*stream_at(stream).capture, "a graph launched into a capture");
  return enqueue(stream, [capture = *reinterpret_cast<Graph*>(graph)] {
    for (const Work& work : capture->work) work();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete reinterpret_cast<Graph*>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  delete reinterpret_cast<Graph*>(graph);
  return cudaSuccess;
}
