// Implements the extension "device/1" from a class. Its methods mirror kbay_device_api without the
// device and error parameters: they return their results and throw on failure. The constructor acts
// as `open`, `count` is static, and `native` is optional.
#pragma once

#include <kbay/sdk/boundary.hpp>

namespace kbay::sdk {

/// The object behind kbay_step.device, for the plugin that provides it.
template <class Device>
Device& device_as(kbay_device* device) {
  return *reinterpret_cast<Device*>(device);
}

/// Use this as kbay_plugin.extension. The methods that release or destroy must not throw.
template <class Device>
const void* device(const char* extension) {
  using Self = kbay_device*;
  using Bytes = std::int64_t;
  using Error = kbay_error*;
  static constexpr auto kOf = device_as<Device>;
  static constexpr kbay_device_api kApi{
      .size = sizeof(kbay_device_api),
      .count = [](std::int32_t* count,
                  Error error) { return guarded(error, [&] { *count = Device::count(); }); },
      .open =
          [](const kbay_host* host, std::int32_t index, Self* self, kbay_device_info* info,
             Error error) {
            return guarded(
                error, [&] { *self = reinterpret_cast<Self>(new Device(*host, index, *info)); });
          },
      .close = [](Self self) { delete &kOf(self); },
      .allocate =
          [](Self self, Bytes bytes, kbay_stream stream, void** handle, Error error) {
            return guarded(error, [&] { *handle = kOf(self).allocate(bytes, stream); });
          },
      .release = [](Self self, void* handle, Bytes bytes,
                    kbay_stream stream) { kOf(self).release(handle, bytes, stream); },
      .upload =
          [](Self self, kbay_buffer to, const void* from, Bytes bytes, kbay_stream stream,
             Error error) {
            return guarded(error, [&] { kOf(self).upload(to, from, bytes, stream); });
          },
      .download =
          [](Self self, void* to, kbay_buffer from, Bytes bytes, kbay_stream stream, Error error) {
            return guarded(error, [&] { kOf(self).download(to, from, bytes, stream); });
          },
      .create_stream =
          [](Self self, kbay_stream* stream, Error error) {
            return guarded(error, [&] { *stream = kOf(self).create_stream(); });
          },
      .destroy_stream = [](Self self, kbay_stream stream) { kOf(self).destroy_stream(stream); },
      .synchronize =
          [](Self self, kbay_stream stream, Error error) {
            return guarded(error, [&] { kOf(self).synchronize(stream); });
          },
      .create_event =
          [](Self self, kbay_event* event, Error error) {
            return guarded(error, [&] { *event = kOf(self).create_event(); });
          },
      .destroy_event = [](Self self, kbay_event event) { kOf(self).destroy_event(event); },
      .record =
          [](Self self, kbay_event event, kbay_stream stream, Error error) {
            return guarded(error, [&] { kOf(self).record(event, stream); });
          },
      .wait = [](Self self, kbay_stream stream, kbay_event event,
                 Error error) { return guarded(error, [&] { kOf(self).wait(stream, event); }); },
      .elapsed =
          [](Self self, kbay_event start, kbay_event stop, double* seconds, Error error) {
            return guarded(error, [&] { *seconds = kOf(self).elapsed(start, stop); });
          },
      .enter = nullptr,
      .leave = nullptr,
      .native = []([[maybe_unused]] Self self) -> void* {
        if constexpr (requires(Device& own) { own.native(); }) return kOf(self).native();
        return nullptr;
      },
      .allocate_on_host = nullptr,
  };
  return std::string_view(extension) == KBAY_DEVICE_EXTENSION ? &kApi : nullptr;
}

}  // namespace kbay::sdk
