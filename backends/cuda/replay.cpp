// The extension "replay/1", on CUDA graphs.
#include "device.hpp"
#include "ranges.hpp"

namespace kbay::cuda {

const kbay_replay_api kReplayApi{
    .size = sizeof(kbay_replay_api),
    .is_recording =
        [](kbay_device* device, kbay_stream stream, std::int32_t* answer, kbay_error* error) {
          return on_device(device, error,
                           [&] { *answer = is_capturing(stream_of(stream)) ? 1 : 0; });
        },
    .begin =
        [](kbay_device* device, kbay_stream stream, kbay_error* error) {
          return on_device(device, error, [&] {
            // In any stricter mode, the application's other threads could not allocate during the
            // capture.
            check(cudaStreamBeginCapture(stream_of(stream), cudaStreamCaptureModeRelaxed),
                  "cudaStreamBeginCapture");
          });
        },
    .end =
        [](kbay_device* device, kbay_stream stream, kbay_recording* recording, kbay_error* error) {
          return on_device(device, error, [&] {
            cudaGraph_t graph = nullptr;
            check(cudaStreamEndCapture(stream_of(stream), &graph), "cudaStreamEndCapture");
            cudaGraphExec_t made = nullptr;
            const cudaError_t status = cudaGraphInstantiate(&made, graph, 0);
            clear_error(cudaGraphDestroy(graph));
            check(status, "cudaGraphInstantiate");
            *recording = made;
          });
        },
    .replay =
        [](kbay_device* device, kbay_recording recording, kbay_stream stream, kbay_error* error) {
          return on_device(device, error, [&] {
            const Range range("kbay: replay");
            check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(recording), stream_of(stream)),
                  "cudaGraphLaunch");
          });
        },
    .destroy =
        [](kbay_device* device, kbay_recording recording) {
          release_on(device,
                     [&] { return cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(recording)); });
        },
};

}  // namespace kbay::cuda
