#include "plan/replay.hpp"

#include "base/message.hpp"

namespace kbay::detail {

void Replayer::run(const std::vector<kbay_buffer>& addresses, kbay_stream stream,
                   const Launch& launch) {
  if (attempts_left_ == 0 || device_.is_recording(stream)) return launch(stream);
  const auto known = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return std::equal(addresses.begin(), addresses.end(), entry.addresses.begin(),
                      [](const kbay_buffer& a, const kbay_buffer& b) {
                        return a.handle == b.handle && a.offset == b.offset;
                      });
  });
  if (known == entries_.end()) {
    if (entries_.size() == kMostEntries) entries_.pop_back();
    entries_.push_front({addresses});
    return launch(stream);
  }
  entries_.splice(entries_.begin(), entries_, known);
  if (!known->recording) known->recording = record(launch);
  known->recording ? device_.replay(known->recording, stream) : launch(stream);
}

Device::Handle Replayer::record(const Launch& launch) try {
  if (!capture_stream_) capture_stream_ = device_.create_stream();
  device_.host().log(LogLevel::debug, "recording a plan for replay");
  return device_.record_work(capture_stream_.get(), [&] { launch(capture_stream_.get()); });
} catch (const Error& error) {
  device_.host().log(--attempts_left_ == 0 ? LogLevel::warning : LogLevel::info,
                     cat("a plan runs step by step, since it cannot be recorded: ", error.what()));

  return {};
}

}  // namespace kbay::detail
