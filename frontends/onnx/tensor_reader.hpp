#pragma once

#include "program.hpp"
#include "proto.hpp"

namespace kbay::onnx {

/// Turns a model's tensors into constants. Those in a file are mapped where their format allows.
class TensorReader {
 public:
  explicit TensorReader(const Source& source) : source_(source) {}

  TypedTensor read(const onnx_TensorProto* proto);
  TypedTensor read(const onnx_SparseTensorProto* proto);

 private:
  Tensor decode(const onnx_TensorProto* proto, const ElementType& type);
  const MappedFile& external_file(std::string_view location);

  const Source& source_;
  std::map<std::string, MappedFile, std::less<>> external_files_;
  /// A function's tensors are met once for each call.
  std::map<const void*, TypedTensor> tensors_;
  std::int64_t densified_bytes_ = 0;
};

}  // namespace kbay::onnx
