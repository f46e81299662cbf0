// The work and the measured time of a plan's steps. Exported only for the `kbay` command.
#pragma once

#include <kbay/backend.hpp>

namespace kbay::detail {

struct Region;
struct Step;

/// The least that a step has to do.
struct Work {
  double flops = 0;
  double bytes = 0;          ///< if each operand is read or written once
  DType dtype = DType::f32;  ///< of most of the arithmetic
  /// The amount is only an upper limit, as for attention over a `length` of its keys.
  bool depends_on_data = false;
};

Work work_of(const Region& region);
/// Allows for what the step's engine saves, as by Winograd's method or by working in place.
Work work_of(const Step& step);
KBAY_API std::vector<Work> work_by_step(const Plan& plan);
/// The sums, with the dtype of the step that has the most FLOPs.
KBAY_API Work total_of(const std::vector<Work>& steps);

/// The median seconds of each step, over runs of the whole plan for about `budget` seconds.
KBAY_API std::vector<double> seconds_by_step(const Plan& plan, std::span<const Tensor> inputs,
                                             double budget);
/// For each step, the lines of graph text that its ops come from.
KBAY_API std::vector<std::vector<int>> lines_by_step(const Plan& plan);

/// The device's time for the work that `launch` puts on the stream. The device is current during
/// the call, and the work has finished on return.
KBAY_API double device_seconds(const Backend& backend,
                               const std::function<void(void* stream)>& launch);

/// 0 for a device that is not the host.
KBAY_API int host_threads(const Backend& backend);

}  // namespace kbay::detail
