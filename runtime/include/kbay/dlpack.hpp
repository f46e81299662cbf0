// Zero-copy exchange with other frameworks. Include <dlpack/dlpack.h> (1.0 or later) for the
// definition of the struct.
#pragma once

#include <kbay/backend.hpp>

struct DLManagedTensorVersioned;

namespace kbay {

/// Exports a tensor. The receiver must call the deleter, and the memory stays alive until then.
/// Pending work on the backend's own stream has finished when this returns.
KBAY_API DLManagedTensorVersioned* to_dlpack(const Tensor& tensor);

/// Takes ownership of `managed`, a host tensor. Its deleter is called exactly once, even on
/// failure.
KBAY_API Tensor from_dlpack(DLManagedTensorVersioned* managed);
/// As above, for a tensor on the device of `backend`.
KBAY_API Tensor from_dlpack(DLManagedTensorVersioned* managed, const Backend& backend);

}  // namespace kbay
