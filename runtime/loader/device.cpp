#include "loader/device.hpp"

#include <bit>
#include <mutex>

#include "base/layout.hpp"
#include "base/message.hpp"

namespace kbay::detail {
namespace {

constexpr std::int64_t kFaultBytes = sizeof(std::int32_t);

void fill_gaps(kbay_device_info& info) {
  info.description[sizeof info.description - 1] = '\0';
  info.architecture[sizeof info.architecture - 1] = '\0';
  const auto alignment =
      static_cast<std::uint64_t>(std::clamp<std::int64_t>(info.alignment, 1, kMaxAlignment));
  info.alignment = static_cast<std::int64_t>(std::bit_floor(alignment));
  if (!(info.flops_per_second > 0)) info.flops_per_second = 1e11;
  if (!(info.bytes_per_second > 0)) info.bytes_per_second = 2e10;
  if (!(info.launch_seconds > 0)) info.launch_seconds = 1e-7;
}

}  // namespace

template <class Function, class... Arguments>
void Device::call(Function function, Arguments... arguments) const {
  refuse_after_fork();
  PluginError error;
  error.check(function(device_, arguments..., error.get()), name_);
}

// A driver's threads do not survive fork, so a call in the child could hang.
bool Device::is_inherited() const { return !is_host() && generation_ != process_generation(); }

void Device::refuse_after_fork() const {
  if (is_inherited()) {
    fail(ErrorCode::unavailable, name_,
         ": the device was opened before fork, and cannot be used in the child");
  }
}

Device::Device(std::shared_ptr<Host> host, const Plugin& provider, std::string name, int index,
               const kbay_device_info& described)
    : host_(std::move(host)),
      api_(*provider.device_api),
      replay_(provider.replay_api),
      name_(std::move(name)),
      info_(described) {
  info_.size = sizeof info_;
  PluginError error;
  error.check(api_.open(host_->table(), index, &device_, &info_, error.get()), name_);
  info_.index = index;
  fill_gaps(info_);
  const kbay_status status = api_.create_stream(device_, &stream_, error.get());
  if (status != KBAY_OK) api_.close(device_);
  error.check(status, name_);
}

Device::~Device() {
  if (is_inherited()) return;
  for (const auto& [thread, fault] : fault_words_)
    api_.release(device_, fault.word, kFaultBytes, stream_);
  PluginError ignored;
  api_.synchronize(device_, stream_, ignored.get());
  api_.destroy_stream(device_, stream_);
  api_.close(device_);
}

Device::Handle Device::allocate(std::int64_t bytes, bool on_host) {
  const auto function = on_host && !is_host() ? api_.allocate_on_host : api_.allocate;
  if (function == nullptr) fail(ErrorCode::unsupported, name_, " cannot work on the host's memory");
  void* handle = nullptr;
  bytes = std::max<std::int64_t>(bytes, 1);
  try {
    call(function, bytes, stream_, &handle);
  } catch (const Error& error) {
    fail(error.code(), "cannot allocate ", describe_bytes(bytes), " on ", error.what());
  }
  return {handle, [self = shared_from_this(), bytes](void* owned) {
            if (!self->is_inherited())
              self->api_.release(self->device_, owned, bytes, self->stream_);
          }};
}

void Device::upload(kbay_buffer to, const void* from, std::int64_t bytes,
                    kbay_stream stream) const {
  start_upload(to, from, bytes, stream);
  synchronize(stream);
}

void Device::start_upload(kbay_buffer to, const void* from, std::int64_t bytes,
                          kbay_stream stream) const {
  if (bytes > 0) call(api_.upload, to, from, bytes, stream);
}

void Device::download(void* to, kbay_buffer from, std::int64_t bytes, kbay_stream stream) const {
  if (bytes > 0) call(api_.download, to, from, bytes, stream);
  synchronize(stream);
}

Device::Handle Device::create_stream() {
  kbay_stream stream = nullptr;
  call(api_.create_stream, &stream);
  return {stream, [self = shared_from_this()](void* owned) {
            if (!self->is_inherited()) self->api_.destroy_stream(self->device_, owned);
          }};
}

Device::Handle Device::create_event() {
  kbay_event event = nullptr;
  call(api_.create_event, &event);
  return {event, [self = shared_from_this()](void* owned) {
            if (!self->is_inherited()) self->api_.destroy_event(self->device_, owned);
          }};
}

void Device::synchronize(kbay_stream stream) const { call(api_.synchronize, stream); }
void Device::record(const Handle& event, kbay_stream stream) const {
  call(api_.record, event.get(), stream);
}
void Device::wait(kbay_stream stream, const Handle& event) const {
  call(api_.wait, stream, event.get());
}

double Device::elapsed(const Handle& start, const Handle& stop) const {
  double seconds = 0;
  call(api_.elapsed, start.get(), stop.get(), &seconds);
  return seconds;
}

bool Device::is_recording(kbay_stream stream) const {
  std::int32_t answer = 0;
  call(replay_->is_recording, stream, &answer);
  return answer != 0;
}

Device::Handle Device::record_work(kbay_stream stream, const std::function<void()>& launch) {
  kbay_recording recording = nullptr;
  call(replay_->begin, stream);
  try {
    launch();
  } catch (...) {
    PluginError ignored;
    if (replay_->end(device_, stream, &recording, ignored.get()) == KBAY_OK)
      replay_->destroy(device_, recording);
    throw;
  }
  call(replay_->end, stream, &recording);
  return {recording, [self = shared_from_this()](void* owned) {
            if (!self->is_inherited()) self->replay_->destroy(self->device_, owned);
          }};
}

void Device::replay(const Handle& recording, kbay_stream stream) const {
  call(replay_->replay, recording.get(), stream);
}

Device::Handle Device::create_fault_word() {
  Handle word = allocate(kFaultBytes);
  const std::int32_t none = KBAY_FAULT_NONE;
  upload({word.get(), 0}, &none, kFaultBytes, stream_);
  return word;
}

void Device::raise_fault(void* word, kbay_stream stream, const DescribeFault& describe) const {
  std::int32_t fault = KBAY_FAULT_NONE;
  download(&fault, {word, 0}, kFaultBytes, stream);
  if (fault == KBAY_FAULT_NONE) return;
  const std::int32_t none = KBAY_FAULT_NONE;
  upload({word, 0}, &none, kFaultBytes, stream);
  fail(ErrorCode::data_fault, name_, ": a kernel met ",
       fault == KBAY_FAULT_BAD_INDEX ? "an index out of range" : "a value that it cannot take",
       describe());
}

// Returns a raw pointer, because a Handle stored in the device would be a reference cycle.
void* Device::allocate_fault_word() {
  static constexpr std::int32_t kNone = KBAY_FAULT_NONE;
  void* word = nullptr;
  call(api_.allocate, kFaultBytes, stream_, &word);
  call(api_.upload, kbay_buffer{word, 0}, &kNone, kFaultBytes, stream_);
  return word;
}

void* Device::thread_fault_word(const std::string& fault_sources) {
  constexpr std::size_t kLongestText = 2000;
  const std::scoped_lock lock(mutex_);
  ThreadFault& own = fault_words_[std::this_thread::get_id()];
  if (own.fault_sources.size() < kLongestText &&
      own.fault_sources.find(fault_sources) == std::string::npos)
    own.fault_sources += fault_sources;
  if (own.word == nullptr) own.word = allocate_fault_word();
  return own.word;
}

void Device::synchronize_thread(const DescribeFault& describe) {
  synchronize(stream_);
  std::unique_lock lock(mutex_);
  const auto entry = fault_words_.extract(std::this_thread::get_id());
  lock.unlock();
  if (entry.empty() || entry.mapped().word == nullptr) return;
  const Handle word(entry.mapped().word,
                    [this](void* owned) { api_.release(device_, owned, kFaultBytes, stream_); });
  raise_fault(word.get(), stream_,
              [&] { return describe ? describe() : entry.mapped().fault_sources; });
}

// A driver may be unavailable during exit or after fork, and then there is nothing to release.
void Device::report_on_release(const Error& error) const {
  if (error.code() != ErrorCode::unavailable) host_->log(LogLevel::error, error.what());
}

void Device::Scope::enter() {
  device_.refuse_after_fork();
  if (device_.api_.enter != nullptr) device_.call(device_.api_.enter, &saved_);
}

}  // namespace kbay::detail
