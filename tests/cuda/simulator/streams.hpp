#pragma once

#include "machine.hpp"

namespace simulator {

/// For a call that may block or allocate. It invalidates any global-mode capture, unless this
/// thread is in relaxed mode.
cudaError_t risk_captures(const char* call);
/// For any work on the legacy default stream. It invalidates the captures of blocking streams.
cudaError_t use_default_stream();

}  // namespace simulator
