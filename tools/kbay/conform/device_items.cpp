// Tests that call the extension "device/1" directly.
#include <kbay/plugin.h>

#include <cmath>
#include <cstdlib>
#include <random>

#include "base/abi.hpp"
#include "base/message.hpp"
#include "conform/kit.hpp"

namespace kbay::conform {
namespace {

using detail::cat;
using Bytes = std::vector<char>;

constexpr std::int64_t kLong =
    16 << 20;  // bytes: enough that a copy is still running when its call returns

constexpr kbay_host kHost{sizeof kHost,
                          1,
                          nullptr,
                          [](void*, std::int64_t count, kbay_task task, void* closure) {
                            for (std::int64_t index = 0; index < count; ++index)
                              task(closure, index, 0);
                          },
                          [](void*, std::int64_t bytes) {
                            return std::aligned_alloc(
                                KBAY_BUFFER_ALIGNMENT,
                                (bytes / KBAY_BUFFER_ALIGNMENT + 1) * KBAY_BUFFER_ALIGNMENT);
                          },
                          [](void*, void* memory, std::int64_t) { std::free(memory); },
                          [](void*, std::int32_t, const char*) {},
                          nullptr};

/// A second instance of the device, with two streams and two events.
class Bench {
 public:
  Bench(const kbay_device_api& table, int index) : api(detail::read_sized(table)) {
    detail::PluginError error;
    info.size = sizeof info;
    error.check(api.open(&kHost, index, &device_, &info, error.get()), "open");
    for (kbay_stream* stream : {&first, &second}) call("create_stream", api.create_stream, stream);
    for (kbay_event* event : {&start, &stop}) call("create_event", api.create_event, event);
  }
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;
  ~Bench() {
    detail::PluginError ignored;
    api.synchronize(device_, second, ignored.get());
    for (const auto& [handle, bytes] : memory_) api.release(device_, handle, bytes, first);
    api.synchronize(device_, first, ignored.get());
    for (kbay_event event : {start, stop}) api.destroy_event(device_, event);
    for (kbay_stream stream : {first, second}) api.destroy_stream(device_, stream);
    api.close(device_);
  }

  template <class Function, class... Arguments>
  void call(const char* name, Function function, Arguments... arguments) const {
    detail::PluginError error;
    error.check(function(device_, arguments..., error.get()), name);
  }

  void* allocate(std::int64_t bytes) {
    void* handle = nullptr;
    call("allocate", api.allocate, bytes, first, &handle);
    return memory_.emplace_back(handle, bytes).first;
  }
  void release_last() {
    api.release(device_, memory_.back().first, memory_.back().second, first);
    memory_.pop_back();
  }
  /// Enqueues an upload of random bytes, and returns them.
  const Bytes& upload(kbay_buffer to, std::int64_t bytes, kbay_stream stream) {
    Bytes& noise = *hosted_.emplace_back(std::make_unique<Bytes>(bytes));
    std::minstd_rand random(hosted_.size());
    for (char& byte : noise) byte = static_cast<char>(random() >> 8);
    call("upload", api.upload, to, noise.data(), bytes, stream);
    return noise;
  }
  const Bytes& download(kbay_buffer from, std::int64_t bytes, kbay_stream stream) {
    Bytes& found = *hosted_.emplace_back(std::make_unique<Bytes>(bytes));
    call("download", api.download, found.data(), from, bytes, stream);
    return found;
  }
  void synchronize(kbay_stream stream) const { call("synchronize", api.synchronize, stream); }

  const kbay_device_api api;
  kbay_device_info info{};
  kbay_stream first = nullptr;
  kbay_stream second = nullptr;
  kbay_event start = nullptr;
  kbay_event stop = nullptr;

 private:
  kbay_device* device_ = nullptr;
  std::vector<std::pair<void*, std::int64_t>> memory_;
  std::vector<std::unique_ptr<Bytes>> hosted_;
};

std::string copies(Bench& bench) {
  for (const std::int64_t bytes : {1, 3, 255, 4097, 5'000'001}) {
    for (const std::int64_t offset : {0, 1, 259}) {
      const std::int64_t all = offset + bytes + 300;
      void* const handle = bench.allocate(all);
      Bytes expected = bench.upload({handle, 0}, all, bench.first);
      const Bytes& part = bench.upload({handle, offset}, bytes, bench.first);
      std::ranges::copy(part, expected.begin() + offset);
      const Bytes& part_again = bench.download({handle, offset}, bytes, bench.first);
      const Bytes& whole = bench.download({handle, 0}, all, bench.first);
      bench.synchronize(bench.first);
      if (whole != expected || part_again != part)
        return cat("a copy of ", bytes, " byte(s) at offset ", offset, " is wrong");
    }
  }
  return "";
}

std::string allocation(Bench& bench) {
  for (const std::int64_t bytes : {1, 1, 100, 70'001}) {
    const auto address = reinterpret_cast<std::uintptr_t>(bench.allocate(bytes));
    if ((bench.info.flags & (KBAY_DEVICE_POINTERS | KBAY_DEVICE_HOST)) != 0 &&
        address % KBAY_BUFFER_ALIGNMENT != 0)
      return "memory is not aligned to KBAY_BUFFER_ALIGNMENT";
  }
  try {
    bench.allocate(std::int64_t{1} << 60);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::out_of_memory)
      return bench.allocate(8) != nullptr ? "" : "a handle is null";
  }
  return "a request for 2^60 bytes does not fail with KBAY_OUT_OF_MEMORY";
}

std::string stream_order(Bench& bench) {
  void* const handle = bench.allocate(kLong);
  const Bytes& old = bench.upload({handle, 0}, kLong, bench.first);
  const Bytes& before = bench.download({handle, 0}, kLong, bench.first);
  const Bytes& tail = bench.upload({handle, kLong - 8}, 8, bench.first);
  const Bytes& after = bench.download({handle, kLong - 8}, 8, bench.first);
  bench.release_last();
  bench.upload({bench.allocate(kLong), 0}, kLong, bench.first);
  bench.synchronize(bench.first);
  return before == old && after == tail
             ? ""
             : "copies and a release on one stream do not take effect in order";
}

std::string events(Bench& bench) {
  void* const handle = bench.allocate(kLong);
  bench.synchronize(bench.first);
  for (int round = 0; round < 3; ++round) {  // an event can be recorded repeatedly
    bench.call("record", bench.api.record, bench.start, bench.first);
    const Bytes& written = bench.upload({handle, 0}, kLong, bench.first);
    bench.call("record", bench.api.record, bench.stop, bench.first);
    bench.call("wait", bench.api.wait, bench.second, bench.stop);
    const Bytes& tail = bench.download({handle, kLong - 8}, 8, bench.second);
    bench.synchronize(bench.second);
    if (!std::equal(tail.begin(), tail.end(), written.end() - 8))
      return "a stream does not wait for another's event";
    bench.synchronize(bench.first);
    double seconds = -1;
    bench.call("elapsed", bench.api.elapsed, bench.start, bench.stop, &seconds);
    if (!(seconds > 0 && seconds < 60))
      return cat("a copy of 16 MiB is timed as ", seconds, " seconds");
  }
  return "";
}

}  // namespace

void add_device_items(std::vector<Item>& items, const TestTarget& subject,
                      const PluginStatus& provider) {
  const auto* const api =
      static_cast<const kbay_device_api*>(extension_of(provider, KBAY_DEVICE_EXTENSION));
  const std::string& name = subject.backend.name();
  const int index =
      name.find(':') == std::string::npos ? 0 : std::stoi(name.substr(name.find(':') + 1));
  const auto add = [&](const char* id, const char* title, std::string (*test)(Bench&)) {
    items.push_back({id, title, [=] {
                       Bench bench(*api, index);
                       return Verdict::of_fault(test(bench));
                     }});
  };
  add("device-copies", "copies of odd sizes at odd offsets", copies);
  add("device-allocation", "alignment, and running out of memory", allocation);
  add("device-order", "the order of work on a stream", stream_order);
  add("device-events", "events between streams, and their times", events);
  items.push_back({"device-primitives", "every primitive, on each type that it takes", [&subject] {
                     const std::vector<std::string>& missing = subject.coverage->missing;
                     return Verdict::of_fault(missing.empty() ? ""
                                                              : "these are missing: " +
                                                                    detail::join(missing, ", "));
                   }});
}

}  // namespace kbay::conform
