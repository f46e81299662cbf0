#pragma once

#include <map>
#include <thread>

#include "base/fork.hpp"
#include "host/host.hpp"
#include "loader/plugin.hpp"

namespace kbay::detail {

/// An open device: the extension "device/1" with exceptions and ownership.
class Device : public std::enable_shared_from_this<Device> {
 public:
  /// Holds the device open, and releases what it points to on destruction.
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

  /// Memory that is allocated and released in the order of the device's own stream.
  Handle allocate(std::int64_t bytes, bool on_host = false);
  /// `from` has to stay as it is until the stream is synchronized.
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
  /// A recording of what `launch` puts on the stream, none of which runs.
  Handle record_work(kbay_stream stream, const std::function<void()>& launch);
  void replay(const Handle& recording, kbay_stream stream) const;

  /// A cleared word for kbay_run.fault.
  Handle create_fault_word();
  /// Returns lines that say where a fault may have come from.
  using DescribeFault = std::function<std::string()>;
  /// Throws if a kernel has set the word, and clears it. The stream's work is complete.
  void raise_fault(void* word, kbay_stream stream, const DescribeFault& describe) const;
  /// The word for what this thread puts on the device's own stream, until it next synchronizes.
  /// `suspects` are the lines for a fault in that work.
  void* thread_fault_word(const std::string& suspects);
  /// Waits for the device's own stream, and raises this thread's fault.
  void synchronize_thread(const DescribeFault& describe = {});

  /// For a failure in a destructor.
  void report_on_release(const Error& error) const;

  /// Makes the device current on this thread while it lives.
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
    std::string suspects;
  };
  std::map<std::thread::id, ThreadFault> fault_words_;
};

}  // namespace kbay::detail
