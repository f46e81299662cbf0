#pragma once

#include <functional>

#include "conform/draw.hpp"

namespace kbay::conform {

/// Lowers the choices of a failing case, as far as it `still_fails`.
Choices shrink(Choices choices, const std::function<bool(const Choices&)>& still_fails);

}  // namespace kbay::conform
