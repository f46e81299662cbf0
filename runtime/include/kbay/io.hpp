// Tensor files. The format follows from the name's ending. docs/files.md has the details.
#pragma once

#include <functional>
#include <kbay/tensor.hpp>
#include <map>

namespace kbay {

using NamedTensors = std::map<std::string, Tensor>;

/// Reads a .npy file, or a .npz or .safetensors file that holds one tensor.
KBAY_API Tensor load_tensor(const std::string& path);
/// Reads a .npz or .safetensors file, or the shards that a .json index lists. A .npy file gives one
/// tensor, named after the file. `is_wanted` picks some by name, and the others are not read.
KBAY_API NamedTensors load_tensors(const std::string& path,
                                   const std::function<bool(const std::string&)>& is_wanted = {});
/// As load_tensors, for weights: each tensor is a constant, and int8 stays i8. A .safetensors file
/// is memory-mapped, so it must not be changed in place while the tensors live. The pages of a
/// weight are given back once it has been packed or uploaded.
KBAY_API NamedTensors map_tensors(const std::string& path,
                                  const std::function<bool(const std::string&)>& is_wanted = {});

/// Writes the tensors' logical values. The file is replaced atomically, or left as it was.
/// A .npy file takes exactly one tensor.
KBAY_API void save_tensors(const std::string& path, const NamedTensors& tensors);
/// As above, under the name "data".
KBAY_API void save_tensor(const std::string& path, const Tensor& tensor);

}  // namespace kbay
