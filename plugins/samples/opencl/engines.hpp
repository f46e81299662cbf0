#pragma once

#include <kbay/sdk/engine.hpp>

namespace kbay::opencl {

extern const sdk::Engine kGenerated, kClblast;

}  // namespace kbay::opencl
