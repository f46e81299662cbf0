// Exported for the `kbay` command alone.
#pragma once

#include <functional>
#include <kbay/io.hpp>
#include <optional>

namespace kbay::detail {

struct ReadRequest {
  /// What a graph declares. It tells what untyped bytes are, and i8 keeps int8 from being widened.
  std::optional<DType> dtype{};
  bool maps = false;  ///< the result may be a constant that lies in the file itself
};
/// Reads one tensor of a file.
using ReadTensor = std::function<Tensor(const ReadRequest&)>;
using TensorFile = std::map<std::string, ReadTensor>;

/// Lists a file's tensors. Only those that are then read have to be readable.
KBAY_API TensorFile open_tensors(const std::string& path);
/// The tensor of a file that holds exactly one.
KBAY_API ReadTensor open_tensor(const std::string& path);

}  // namespace kbay::detail
