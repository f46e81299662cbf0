#pragma once

#include <kbay/kbay.hpp>

namespace kbay::cli {

/// A device's measured peak compute and memory bandwidth.
struct Limits {
  double flops_per_second = 0;
  double bytes_per_second = 0;  ///< reads plus writes, on data larger than the caches

  /// The roofline time: a lower bound for this much work.
  [[nodiscard]] double seconds(double flops, double bytes) const {
    return std::max(flops / flops_per_second, bytes / bytes_per_second);
  }
};

/// The FLOP rate is measured in `dtype`, or in f32 if that is not a floating-point dtype.
Limits measure_limits(const Backend& backend, std::string dtype, const PlanOptions& options);

/// Random inputs for a plan whose inputs are contiguous.
std::vector<Tensor> random_inputs_for(const Backend& backend, const Plan& plan);

}  // namespace kbay::cli
