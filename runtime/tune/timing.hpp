// Interleaved timing of candidates, and significance tests on the results.
#pragma once

#include "plan/execution.hpp"
#include "tune/scratch_tensors.hpp"

namespace kbay::detail {

/// One plan, ready to be timed on a stream of its own.
class Runner {
 public:
  /// Also does the warm-up runs.
  Runner(const std::shared_ptr<const PlanData>& plan, const ScratchTensors& scratch,
         const Tensor& workspace);

  /// Appends the time of one run to `timings`.
  void time_once(std::vector<double>& timings);

 private:
  double time_repeats();

  Device& device_;
  Device::Handle stream_;
  Device::Handle start_;
  Device::Handle stop_;
  Execution execution_;
  Device::Handle recording_;
  std::int64_t repeats_ = 1;
};

double median(std::vector<double> values);
/// Whether the challenger is faster by more than the measurement noise. Timings are paired by
/// round.
bool clearly_beats(const std::vector<double>& challenger, const std::vector<double>& incumbent);
/// Whether the timings so far show that the candidate cannot beat `leader`.
bool is_clearly_slower(const std::vector<double>& timings, const std::vector<double>& leader);

}  // namespace kbay::detail
