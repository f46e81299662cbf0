// The extension "device/1".
#include "device.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <kbay/sdk/graph.hpp>

#include "compiler.hpp"
#include "cudnn/frontend.hpp"
#include "transfer.hpp"

namespace kbay::cuda {
namespace {

cudaEvent_t event_of(kbay_event event) { return static_cast<cudaEvent_t>(event); }

int attribute(cudaDeviceAttr which, int gpu) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, gpu), "cudaDeviceGetAttribute");
  return value;
}

void require_supported(const cudaDeviceProp& properties) {
  constexpr int kOldestGpu = 75;
  constexpr int kOldestDriver = 12010;  // for kernels with over 4 KiB of parameters
  const auto refuse = [](const std::string& reason) {
    throw sdk::Failure(KBAY_UNAVAILABLE, reason);
  };
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  if (driver < kOldestDriver)
    refuse(fmt::format("the NVIDIA driver is for CUDA {}.{}, and 12.1 or later is needed",
                       driver / 1000, driver % 1000 / 10));
  const int version = 10 * properties.major + properties.minor;
  if (version < kOldestGpu)
    refuse(fmt::format("this GPU is sm_{}, and sm_{} or later is needed", version, kOldestGpu));
  if (const std::vector<int> known = supported_architectures();
      std::ranges::count(known, version) == 0)
    refuse(fmt::format("this GPU is sm_{}, and the installed NVRTC compiles only for sm_{}",
                       version, fmt::join(known, ", sm_")));
  if (properties.memoryPoolsSupported == 0) refuse("this GPU has no stream-ordered memory pools");
}

void describe(int gpu, kbay_device_info& info) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, gpu), "cudaGetDeviceProperties");
  require_supported(properties);
  info.flags = KBAY_DEVICE_POINTERS;
  info.dlpack_type = 2;  // kDLCUDA
  info.alignment = 16;
  std::snprintf(info.architecture, sizeof info.architecture, "sm_%d%d", properties.major,
                properties.minor);
  std::snprintf(info.description, sizeof info.description, "%.64s, %s, %zu MiB", properties.name,
                info.architecture, properties.totalGlobalMem >> 20);

  // The peak tensor core rate for f16 and bf16, and the bandwidth of double-data-rate memory.
  const double flops_per_clock = properties.major == 9 || properties.major == 10 ? 4096 : 1024;
  info.flops_per_second =
      flops_per_clock * properties.multiProcessorCount * 1e3 * attribute(cudaDevAttrClockRate, gpu);
  info.bytes_per_second =
      2e3 * attribute(cudaDevAttrMemoryClockRate, gpu) * properties.memoryBusWidth / 8;
  info.launch_seconds = 2e-6;
}

// A pool of our own, so that the default one keeps the application's settings.
cudaMemPool_t create_pool(cudaMemLocation location) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = location;
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "cudaMemPoolCreate");
  // Otherwise every synchronization would hand the free memory back to the driver.
  std::uint64_t keep = UINT64_MAX;
  clear_error(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
  return pool;
}

kbay_status open(const kbay_host* host, std::int32_t index, kbay_device** device,
                 kbay_device_info* info, kbay_error* error) {
  return sdk::guarded(error, [&] {
    const Gpu& gpu = per_gpu<Gpu>(index, index);
    const Gpu::Scope scope(gpu);
    describe(index, *info);
    std::string details;
    try {
      details = cudnn::describe_device(index);
    } catch (const sdk::Failure& failure) {
      host->log(host->context, KBAY_LOG_WARNING,
                fmt::format("cuda/cudnn is unavailable: {}", failure.what()).c_str());
    }
    *device = new kbay_device{gpu, create_pool({cudaMemLocationTypeDevice, index}), details};
    info->details = details.empty() ? nullptr : (*device)->details.c_str();
  });
}

// Pinned host memory also comes from a pool, because cudaFreeHost would synchronize the device.
kbay_status allocate_on_host(kbay_device* device, std::int64_t bytes, kbay_stream stream,
                             void** handle, kbay_error* error) {
  return on_device(device, error, [&] {
    std::call_once(device->has_host_pool, [&] {
      if (device->host_pool == nullptr)
        device->host_pool = create_pool({cudaMemLocationTypeHost, 0});
      const cudaMemAccessDesc access{{cudaMemLocationTypeDevice, device->gpu.index()},
                                     cudaMemAccessFlagsProtReadWrite};
      check(cudaMemPoolSetAccess(device->host_pool, &access, 1), "cudaMemPoolSetAccess");
    });
    check(cudaMallocFromPoolAsync(handle, bytes, device->host_pool, stream_of(stream)),
          "cudaMallocFromPoolAsync");
  });
}

kbay_status synchronize(kbay_device* device, kbay_stream stream, kbay_error* error) {
  return on_device(device, error, [&] {
    // Synchronizing would invalidate the stream capture.
    if (is_capturing(stream_of(stream)))
      throw sdk::Failure(KBAY_INVALID_ARGUMENT, "cannot wait for a stream that is being captured");
    check(cudaStreamSynchronize(stream_of(stream)), "the stream's work failed");
  });
}

}  // namespace

const kbay_device_api kDeviceApi{
    .size = sizeof(kbay_device_api),
    .count = [](std::int32_t* count,
                kbay_error* error) { return sdk::guarded(error, [&] { *count = gpu_count(); }); },
    .open = open,
    .close =
        [](kbay_device* device) {
          release_on(device, [&] { return cudaMemPoolDestroy(device->pool); });
          if (device->host_pool != nullptr)
            release_on(device, [&] { return cudaMemPoolDestroy(device->host_pool); });
          delete device;
        },
    .allocate =
        [](kbay_device* device, std::int64_t bytes, kbay_stream stream, void** handle,
           kbay_error* error) {
          return on_device(device, error, [&] {
            check(cudaMallocFromPoolAsync(handle, bytes, device->pool, stream_of(stream)),
                  "cudaMallocFromPoolAsync");
          });
        },
    .release =
        [](kbay_device* device, void* handle, std::int64_t, kbay_stream stream) {
          release_on(device, [&] { return cudaFreeAsync(handle, stream_of(stream)); });
        },
    .upload =
        [](kbay_device* device, kbay_buffer to, const void* from, std::int64_t bytes,
           kbay_stream stream, kbay_error* error) {
          return on_device(device, error, [&] {
            upload(device->gpu, sdk::address(to), static_cast<const char*>(from), bytes,
                   stream_of(stream));
          });
        },
    .download =
        [](kbay_device* device, void* to, kbay_buffer from, std::int64_t bytes, kbay_stream stream,
           kbay_error* error) {
          return on_device(device, error, [&] {
            download(device->gpu, static_cast<char*>(to), sdk::address(from), bytes,
                     stream_of(stream));
          });
        },
    .create_stream =
        [](kbay_device* device, kbay_stream* stream, kbay_error* error) {
          return on_device(device, error, [&] {
            cudaStream_t made = nullptr;
            check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "cudaStreamCreate");
            *stream = made;
          });
        },
    .destroy_stream =
        [](kbay_device* device, kbay_stream stream) {
          release_on(device, [&] { return cudaStreamDestroy(stream_of(stream)); });
        },
    .synchronize = synchronize,
    .create_event =
        [](kbay_device* device, kbay_event* event, kbay_error* error) {
          return on_device(device, error, [&] {
            cudaEvent_t made = nullptr;
            check(cudaEventCreateWithFlags(&made, cudaEventDefault), "cudaEventCreate");
            *event = made;
          });
        },
    .destroy_event =
        [](kbay_device* device, kbay_event event) {
          release_on(device, [&] { return cudaEventDestroy(event_of(event)); });
        },
    .record =
        [](kbay_device* device, kbay_event event, kbay_stream stream, kbay_error* error) {
          return on_device(device, error, [&] {
            check(cudaEventRecord(event_of(event), stream_of(stream)), "cudaEventRecord");
          });
        },
    .wait =
        [](kbay_device* device, kbay_stream stream, kbay_event event, kbay_error* error) {
          return on_device(device, error, [&] {
            check(cudaStreamWaitEvent(stream_of(stream), event_of(event), 0),
                  "cudaStreamWaitEvent");
          });
        },
    .elapsed =
        [](kbay_device* device, kbay_event start, kbay_event stop, double* seconds,
           kbay_error* error) {
          return on_device(device, error, [&] {
            float milliseconds = 0;
            check(cudaEventElapsedTime(&milliseconds, event_of(start), event_of(stop)),
                  "cudaEventElapsedTime");
            *seconds = milliseconds * 1e-3;
          });
        },
    .enter =
        [](kbay_device* device, std::intptr_t* saved, kbay_error* error) {
          return sdk::guarded(error, [&] { *saved = device->gpu.enter(); });
        },
    .leave = [](kbay_device* device, std::intptr_t saved) { device->gpu.leave(saved); },
    .native = nullptr,
    .allocate_on_host = allocate_on_host,
};

}  // namespace kbay::cuda
