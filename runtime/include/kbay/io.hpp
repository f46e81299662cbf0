// Tensor files. The file extension selects the format. docs/files.md has the details.
#pragma once

#include <functional>
#include <kbay/tensor.hpp>
#include <map>

namespace kbay {

using NamedTensors = std::map<std::string, Tensor>;

/// Reads a .npy file, or a .npz or .safetensors file that holds one tensor.
KBAY_API Tensor load_tensor(const std::string& path);
/// Reads a .npz, .safetensors or .gguf file, or the shards that a .json index lists. A .npy file
/// gives one tensor, named after the file. `is_wanted` filters by name, and other tensors are not
/// read.
KBAY_API NamedTensors load_tensors(const std::string& path,
                                   const std::function<bool(const std::string&)>& is_wanted = {});
/// Like load_tensors, but for weights: each tensor is a constant, and int8 stays i8. A .safetensors
/// or .gguf file is memory-mapped, so it must not be modified in place while the tensors are alive.
/// A weight's pages are released once it has been prepacked or uploaded.
KBAY_API NamedTensors map_tensors(const std::string& path,
                                  const std::function<bool(const std::string&)>& is_wanted = {});

/// The metadata of a .gguf file, as the text of one JSON object. `is_wanted` filters by key.
KBAY_API std::string gguf_metadata(const std::string& path,
                                   const std::function<bool(const std::string&)>& is_wanted = {});

/// A file in a format that the caller reads, with weights among its bytes. It must not be modified
/// in place while this or its tensors are alive.
class KBAY_API MappedFile {
 public:
  explicit MappedFile(const std::string& path);

  /// Valid as long as this object.
  [[nodiscard]] std::span<const std::byte> bytes() const;
  /// The dense little-endian elements at `offset`, as a constant like those of map_tensors. If they
  /// are misaligned, they are read whenever a plan needs them unpacked.
  [[nodiscard]] Tensor tensor(std::int64_t offset, DType dtype, const Shape& shape) const;

 private:
  struct Data;
  std::shared_ptr<const Data> data_;
};

/// Writes the tensors' logical values. The file is replaced atomically, or left as it was.
/// A .npy file takes exactly one tensor.
KBAY_API void save_tensors(const std::string& path, const NamedTensors& tensors);
/// Writes one tensor like save_tensors, under the name "data".
KBAY_API void save_tensor(const std::string& path, const Tensor& tensor);

}  // namespace kbay
