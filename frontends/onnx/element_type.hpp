#pragma once

#include <kbay/graph.hpp>

namespace kbay::onnx {

/// One of ONNX's element types. An integer type that has no DType is held in a wider one, and
/// uint64 in i64.
struct ElementType {
  std::int64_t code;  ///< in TensorProto.DataType
  std::string_view name;
  DType dtype;
  int bits;
  bool is_signed = true;
  bool is_native = true;
};

/// Throws for an unsupported type.
const ElementType& element_type(std::int64_t code);
const ElementType& element_type(DType dtype);

inline bool is_float(DType dtype) {
  return dtype == DType::f64 || dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16;
}

inline bool is_uint64(const ElementType& type) { return type.bits == 64 && !type.is_signed; }

/// Wraps the overflow of a type that is held in a wider one.
Value wrapped(const Value& x, const ElementType& type);

}  // namespace kbay::onnx
