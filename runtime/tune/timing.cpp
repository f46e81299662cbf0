#include "tune/timing.hpp"

#include <cmath>

namespace kbay::detail {
namespace {

constexpr double kMinSampleSeconds = 5e-4;  // seconds; far above the timer's overhead
constexpr std::int64_t kMostRepeats = 1 << 14;
constexpr std::int64_t kMostRecordedRepeats = 128;
constexpr double kClearWin = 0.97;  // a challenger must take less than this fraction of the time

/// An upper (`side` 1) or lower (-1) confidence bound on the ratio of times a / b. It is an order
/// statistic, so it is robust against a few outliers.
double confident_ratio(const std::vector<double>& a, const std::vector<double>& b, int side) {
  constexpr double kDeviations = 2.5;
  std::vector<double> ratios;
  for (std::size_t round = 0; round < std::min(a.size(), b.size()); ++round)
    ratios.push_back(a[round] / b[round]);
  std::ranges::sort(ratios);
  const auto count = static_cast<double>(ratios.size());
  const double place = std::round((count - 1) / 2 + side * kDeviations * std::sqrt(count) / 2);
  return ratios[static_cast<std::size_t>(std::clamp(place, 0.0, count - 1))];
}

}  // namespace

Runner::Runner(const std::shared_ptr<const PlanData>& plan, const ScratchTensors& scratch,
               const Tensor& workspace)
    : device_(*plan->device),
      stream_(device_.create_stream()),
      start_(device_.create_event()),
      stop_(device_.create_event()),
      execution_(plan, stream_.get()) {
  execution_.use_workspace(workspace);
  if (plan->may_fault) execution_.create_fault_word();
  execution_.bind(scratch.inputs, scratch.outputs);
  // The final plan will run as a CUDA graph, so host launch overhead should not be timed.
  const bool records = plan->capturable && device_.can_replay();
  while (time_repeats() < kMinSampleSeconds &&
         repeats_ < (records ? kMostRecordedRepeats : kMostRepeats))
    repeats_ *= 2;
  if (!records) return;
  recording_ = device_.record_work(stream_.get(), [&] {
    for (std::int64_t i = 0; i < repeats_; ++i) execution_.launch_all();
  });
  time_repeats();
}

double Runner::time_repeats() {
  device_.record(start_, stream_.get());
  if (recording_) device_.replay(recording_, stream_.get());
  for (std::int64_t i = 0; !recording_ && i < repeats_; ++i) execution_.launch_all();
  device_.record(stop_, stream_.get());
  execution_.synchronize();
  return std::max(device_.elapsed(start_, stop_), 1e-9);
}

void Runner::time_once(std::vector<double>& timings) {
  // Warm the caches, which another candidate has just used. Skip that for long runs, where it makes
  // no difference.
  constexpr double kLongRun = 5e-3;
  if (timings.empty() || timings.back() < kLongRun) execution_.launch_all();
  timings.push_back(time_repeats() / static_cast<double>(repeats_));
}

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

bool clearly_beats(const std::vector<double>& challenger, const std::vector<double>& incumbent) {
  return confident_ratio(challenger, incumbent, 1) < kClearWin;
}

bool is_clearly_slower(const std::vector<double>& timings, const std::vector<double>& leader) {
  // With few rounds to go by, it has to be far behind.
  const double behind = timings.size() < 7 ? 2 : 1.1;
  return timings.size() >= 3 && confident_ratio(timings, leader, -1) > behind;
}

}  // namespace kbay::detail
