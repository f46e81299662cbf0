// The device's memory, streams and timer. This template uses host memory, and all work is
// synchronous. Replace the methods with your driver's calls, one at a time.
#pragma once

#include <chrono>
#include <cstring>
#include <kbay/sdk.hpp>

class Device {
 public:
  static int count() { return 1; }

  Device(const kbay_host& host, int /*index*/, kbay_device_info& info) : host_(host) {
    info.flags = KBAY_DEVICE_POINTERS;
    std::snprintf(info.description, sizeof info.description, "the device of @NAME@");
  }

  void* allocate(std::int64_t bytes, kbay_stream) {
    void* const memory = host_.allocate(host_.context, bytes);
    if (memory == nullptr) throw std::bad_alloc();
    return memory;
  }
  void release(void* handle, std::int64_t bytes, kbay_stream) {
    host_.release(host_.context, handle, bytes);
  }
  void upload(kbay_buffer to, const void* from, std::int64_t bytes, kbay_stream) {
    std::memcpy(kbay::sdk::address(to), from, bytes);
  }
  void download(void* to, kbay_buffer from, std::int64_t bytes, kbay_stream) {
    std::memcpy(to, kbay::sdk::address(from), bytes);
  }

  kbay_stream create_stream() { return nullptr; }
  void destroy_stream(kbay_stream) {}
  void synchronize(kbay_stream) {}

  kbay_event create_event() { return new Clock::time_point; }
  void destroy_event(kbay_event event) { delete &time_of(event); }
  void record(kbay_event event, kbay_stream) { time_of(event) = Clock::now(); }
  void wait(kbay_stream, kbay_event) {}
  double elapsed(kbay_event start, kbay_event stop) {
    return std::chrono::duration<double>(time_of(stop) - time_of(start)).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static Clock::time_point& time_of(kbay_event event) {
    return *static_cast<Clock::time_point*>(event);
  }

  const kbay_host& host_;
};
