// A backend for a device that is not present. Graphs can be planned for it, but nothing is built or
// run.
#pragma once

#include "loader/backend.hpp"

namespace kbay::detail {

/// Returns nullopt unless one of the device's `plugins` knows the architecture. It may append to
/// `reasons`.
std::optional<BackendData> describe_absent(const std::shared_ptr<Host>& host,
                                           std::vector<Plugin> plugins,
                                           const std::string& architecture,
                                           std::vector<std::string>& reasons);

KBAY_API Backend absent_backend(const Runtime& runtime, const std::string& architecture);

}  // namespace kbay::detail
