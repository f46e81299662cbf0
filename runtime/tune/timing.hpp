// Timing rivals in turn, and telling a win from noise.
#pragma once

#include "plan/execution.hpp"
#include "tune/scratch_tensors.hpp"

namespace kbay::detail {

/// One plan, ready to be timed on a stream of its own.
class Runner {
 public:
  /// Warms it up.
  Runner(const std::shared_ptr<const PlanData>& plan, const ScratchTensors& scratch,
         const Tensor& workspace);

  /// Adds the time of one run.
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
/// Whether the rival is faster by more than the noise. Laps of one index are from one round.
bool clearly_beats(const std::vector<double>& challenger, const std::vector<double>& incumbent);
/// Whether the laps so far leave it no chance against those of `leader`.
bool is_clearly_slower(const std::vector<double>& timings, const std::vector<double>& leader);

}  // namespace kbay::detail
