// Questions to a step's plugin that need no device: its code, and what running it costs.
#pragma once

#include <kbay/plan.hpp>

namespace kbay::detail {

struct Step;
struct BackendData;

/// The language and the bytes of each listing.
using Listings = std::vector<std::pair<std::string, std::string>>;
Listings listings_of(const Step& step, const BackendData& backend);

/// For one run of a plan. Nothing is measured.
struct PlanEstimate {
  std::int64_t launches = 0;  ///< kernels and library calls
  double bytes = 0;           ///< if each step reads and writes its operands once
  double least_seconds = 0;   ///< if each step runs at the device's peak FLOP rate or bandwidth
};
KBAY_API PlanEstimate estimate_of(const Plan& plan);

}  // namespace kbay::detail
