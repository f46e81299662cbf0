// The engine "fallback/NAME", which runs one op on another backend.
#pragma once

#include "plan/engines.hpp"

namespace kbay::detail {

/// A last resort for node 0. `backend` must have a fallback.
Offer fallback_offer(const BackendData& backend, const Region& region);
bool is_fallback(const Offer& offer);
std::shared_ptr<const Kernel> build_fallback(const BackendData& backend, const Region& step);

}  // namespace kbay::detail
