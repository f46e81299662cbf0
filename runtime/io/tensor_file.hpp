// Exported for the `kbay` command alone.
#pragma once

#include <functional>
#include <kbay/io.hpp>
#include <optional>

namespace kbay::detail {

struct ReadRequest {
  /// The dtype that the graph declares. It gives untyped bytes their dtype, and i8 keeps int8 data
  /// from being widened.
  std::optional<DType> dtype{};
  bool maps = false;  ///< allows the result to be a memory-mapped constant
};
/// Reads one tensor of a file.
using ReadTensor = std::function<Tensor(const ReadRequest&)>;
using TensorFile = std::map<std::string, ReadTensor>;

/// Lists a file's tensors. An unsupported tensor is an error only if it is then read.
KBAY_API TensorFile open_tensors(const std::string& path);
/// The tensor of a file that holds exactly one.
KBAY_API ReadTensor open_tensor(const std::string& path);

}  // namespace kbay::detail
