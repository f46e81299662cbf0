// Implements the extension "device/1" for a device that is the host itself. All work is
// synchronous, so streams are no-ops and an event is a timestamp.
#pragma once

#include <chrono>
#include <cstring>
#include <kbay/sdk/boundary.hpp>
#include <kbay/sdk/graph.hpp>

namespace kbay::sdk {

/// Use this as kbay_plugin.extension. `Describe` fills in the description and the performance
/// figures, or throws.
template <void (*Describe)(const kbay_host&, kbay_device_info&)>
const void* host_device(const char* extension) {
  using Clock = std::chrono::steady_clock;
  static constexpr auto kSucceed = [](auto...) -> kbay_status { return KBAY_OK; };
  static constexpr auto kIgnore = [](auto...) {};
  static constexpr kbay_device_api kApi{
      .size = sizeof(kbay_device_api),
      .count = [](std::int32_t* count,
                  kbay_error* error) { return guarded(error, [&] { *count = 1; }); },
      .open =
          [](const kbay_host* host, std::int32_t, kbay_device** device, kbay_device_info* info,
             kbay_error* error) {
            return guarded(error, [&] {
              info->flags = KBAY_DEVICE_POINTERS | KBAY_DEVICE_HOST;
              info->dlpack_type = 1;
              Describe(*host, *info);
              *device = reinterpret_cast<kbay_device*>(const_cast<kbay_host*>(host));
            });
          },
      .close = kIgnore,
      .allocate =
          [](kbay_device* device, std::int64_t bytes, kbay_stream, void** handle,
             kbay_error* error) {
            return guarded(error, [&] {
              const auto* host = reinterpret_cast<const kbay_host*>(device);
              *handle = host->allocate(host->context, bytes);
              if (*handle == nullptr) throw std::bad_alloc();
            });
          },
      .release =
          [](kbay_device* device, void* handle, std::int64_t bytes, kbay_stream) {
            const auto* host = reinterpret_cast<const kbay_host*>(device);
            host->release(host->context, handle, bytes);
          },
      .upload =
          [](kbay_device*, kbay_buffer to, const void* from, std::int64_t bytes, kbay_stream,
             kbay_error* error) {
            return guarded(error, [&] { std::memcpy(address(to), from, bytes); });
          },
      .download =
          [](kbay_device*, void* to, kbay_buffer from, std::int64_t bytes, kbay_stream,
             kbay_error* error) {
            return guarded(error, [&] { std::memcpy(to, address(from), bytes); });
          },
      .create_stream = [](kbay_device*, kbay_stream* stream,
                          kbay_error* error) { return guarded(error, [&] { *stream = nullptr; }); },
      .destroy_stream = kIgnore,
      .synchronize = kSucceed,
      .create_event =
          [](kbay_device*, kbay_event* event, kbay_error* error) {
            return guarded(error, [&] { *event = new Clock::time_point; });
          },
      .destroy_event = [](kbay_device*,
                          kbay_event event) { delete static_cast<Clock::time_point*>(event); },
      .record =
          [](kbay_device*, kbay_event event, kbay_stream, kbay_error* error) {
            return guarded(error, [&] { *static_cast<Clock::time_point*>(event) = Clock::now(); });
          },
      .wait = kSucceed,
      .elapsed =
          [](kbay_device*, kbay_event start, kbay_event stop, double* seconds, kbay_error* error) {
            return guarded(error, [&] {
              *seconds = std::chrono::duration<double>(*static_cast<Clock::time_point*>(stop) -
                                                       *static_cast<Clock::time_point*>(start))
                             .count();
            });
          },
      .enter = nullptr,
      .leave = nullptr,
      .native = nullptr,
      .allocate_on_host = nullptr,
  };
  return std::string_view(extension) == KBAY_DEVICE_EXTENSION ? &kApi : nullptr;
}

}  // namespace kbay::sdk
