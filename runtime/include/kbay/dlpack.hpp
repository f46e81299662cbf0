// Exchange with other frameworks, without a copy. Include <dlpack/dlpack.h> (1.0 or later) to look
// inside the struct.
#pragma once

#include <kbay/backend.hpp>

struct DLManagedTensorVersioned;

namespace kbay {

/// The receiver calls the deleter. The memory lives until then. Pending work on the backend's own
/// stream is complete when this returns.
KBAY_API DLManagedTensorVersioned* to_dlpack(const Tensor& tensor);

/// Takes over `managed`, a host tensor, and calls its deleter once, even on failure.
KBAY_API Tensor from_dlpack(DLManagedTensorVersioned* managed);
/// As above, for a tensor on the device of `backend`.
KBAY_API Tensor from_dlpack(DLManagedTensorVersioned* managed, const Backend& backend);

}  // namespace kbay
