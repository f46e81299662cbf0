#pragma once

#include <functional>

#include "conform/draw.hpp"

namespace kbay::conform {

/// Shrinks a failing case: lowers its choices for as long as it `still_fails`.
Choices shrink(Choices choices, const std::function<bool(const Choices&)>& still_fails);

}  // namespace kbay::conform
