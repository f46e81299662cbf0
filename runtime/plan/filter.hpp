// Which offers the options and the errata rule out.
#pragma once

#include "plan/offer.hpp"

namespace kbay::detail {

/// Whether `selector`, as in PlanOptions::engines, matches this engine with these knobs.
bool selects(std::string_view selector, std::string_view engine, std::string_view knobs);

/// Why the offer may not be used, or "".
std::string rejection_reason(const Offer& offer, const Region& region, const BackendData& backend,
                             const PlanOptions& options);

}  // namespace kbay::detail
