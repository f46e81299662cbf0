#pragma once

#include <map>
#include <thread>

#include "base/fork.hpp"
#include "host/host.hpp"
#include "loader/plugin.hpp"

namespace kbay::detail {

/// An open device: a C++ wrapper around the extension "device/1", with exceptions and RAII.
class Device : public std::enable_shared_from_this<Device> {
 public:
  /// Keeps the device open, and releases the resource on destruction.
  using Handle = std::shared_ptr<void>;

  Device(std::shared_ptr<Host> host, const Plugin& provider, std::string name, int index,
         const kbay_device_info& described = {});
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const kbay_device_info& info() const { return info_; }
  [[nodiscard]] const Host& host() const { return *host_; }
  [[nodiscard]] bool is_host() const { return (info_.flags & KBAY_DEVICE_HOST) != 0; }
  [[nodiscard]] bool has_pointers() const {
    return (info_.flags & (KBAY_DEVICE_POINTERS | KBAY_DEVICE_HOST)) != 0;
  }
  [[nodiscard]] kbay_device* raw() const { return device_; }
  [[nodiscard]] void* native() const {
    return api_.native == nullptr ? nullptr : api_.native(device_);
  }
  [[nodiscard]] kbay_stream own_stream() const { return stream_; }

  /// Stream-ordered allocation and release, on the device's own stream.
  Handle allocate(std::int64_t bytes, bool on_host = false);
  /// Asynchronous: `from` must stay valid and unchanged until the stream is synchronized.
  void start_upload(kbay_buffer to, const void* from, std::int64_t bytes, kbay_stream stream) const;
  /// These two wait for the copy.
  void upload(kbay_buffer to, const void* from, std::int64_t bytes, kbay_stream stream) const;
  void download(void* to, kbay_buffer from, std::int64_t bytes, kbay_stream stream) const;

  Handle create_stream();
  void synchronize(kbay_stream stream) const;
  Handle create_event();
  void record(const Handle& event, kbay_stream stream) const;
  void wait(kbay_stream stream, const Handle& event) const;
  [[nodiscard]] double elapsed(const Handle& start, const Handle& stop) const;

  [[nodiscard]] bool can_replay() const { return replay_.has_value(); }
  [[nodiscard]] bool is_recording(kbay_stream stream) const;
  /// Captures the work that `launch` enqueues on the stream, without running it.
  Handle record_work(kbay_stream stream, const std::function<void()>& launch);
  void replay(const Handle& recording, kbay_stream stream) const;

  /// Allocates a zeroed error flag for kbay_run.fault.
  Handle create_fault_word();
  /// Returns lines that say where a fault may have come from.
  using DescribeFault = std::function<std::string()>;
  /// Throws, and clears the flag, if a kernel has set it. The stream must already be synchronized.
  void raise_fault(void* word, kbay_stream stream, const DescribeFault& describe) const;
  /// The error flag for this thread's work on the device's own stream, until it next synchronizes.
  /// `fault_sources` lists the possible sources of a fault in that work, for the error message.
  void* thread_fault_word(const std::string& fault_sources);
  /// Waits for the device's own stream, and throws if this thread's error flag is set.
  void synchronize_thread(const DescribeFault& describe = {});

  /// Logs an error that occurred in a destructor.
  void report_on_release(const Error& error) const;

  /// Makes the device current on this thread for the duration of the scope.
  class Scope {
   public:
    explicit Scope(const Device& device) : device_(device) {
      if (!device.is_host() || device.api_.enter != nullptr) enter();
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      if (device_.api_.leave != nullptr) device_.api_.leave(device_.device_, saved_);
    }

   private:
    void enter();
    const Device& device_;
    std::intptr_t saved_ = 0;
  };

 private:
  template <class Function, class... Arguments>
  void call(Function function, Arguments... arguments) const;
  void* allocate_fault_word();
  [[nodiscard]] bool is_inherited() const;
  void refuse_after_fork() const;

  std::shared_ptr<Host> host_;
  kbay_device_api api_;
  std::optional<kbay_replay_api> replay_;
  std::string name_;
  kbay_device_info info_{};
  kbay_device* device_ = nullptr;
  kbay_stream stream_ = nullptr;
  int generation_ = process_generation();
  Mutex mutex_;
  struct ThreadFault {
    void* word = nullptr;
    std::string fault_sources;
  };
  std::map<std::thread::id, ThreadFault> fault_words_;
};

}  // namespace kbay::detail
