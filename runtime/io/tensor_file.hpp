// Exported for the `kbay` command alone.
#pragma once

#include <functional>
#include <kbay/io.hpp>
#include <optional>

namespace kbay::detail {

/// Reads one tensor of a file. The dtype that a graph declares for it tells what untyped bytes are.
using ReadTensor = std::function<Tensor(std::optional<DType> declared)>;
using TensorFile = std::map<std::string, ReadTensor>;

/// Lists a file's tensors. Only those that are then read have to be readable.
KBAY_API TensorFile open_tensors(const std::string& path);
/// The tensor of a file that holds exactly one.
KBAY_API ReadTensor open_tensor(const std::string& path);

}  // namespace kbay::detail
