#include "element_type.hpp"

#include <kbay/ops.hpp>

#include "errors.hpp"

namespace kbay::onnx {
namespace {

using enum DType;

constexpr ElementType kElementTypes[] = {
    {1, "float", f32, 32},
    {2, "uint8", u8, 8, false},
    {3, "int8", i8, 8},
    {6, "int32", i32, 32},
    {7, "int64", i64, 64},
    {9, "bool", boolean, 8, false},
    {10, "float16", f16, 16},
    {11, "double", f64, 64},
    {16, "bfloat16", bf16, 16},
    {4, "uint16", i32, 16, false, false},
    {5, "int16", i32, 16, true, false},
    {12, "uint32", i64, 32, false, false},
    {13, "uint64", i64, 64, false, false},
    {21, "uint4", u8, 4, false, false},
    {22, "int4", i8, 4, true, false},
    {25, "uint2", u8, 2, false, false},
    {26, "int2", i8, 2, true, false},
};

constexpr std::pair<std::int64_t, std::string_view> kMissingTypes[] = {
    {0, "undefined"},     {8, "string"},          {14, "complex64"},  {15, "complex128"},
    {17, "float8e4m3fn"}, {18, "float8e4m3fnuz"}, {19, "float8e5m2"}, {20, "float8e5m2fnuz"},
    {23, "float4e2m1"},   {24, "float8e8m0"},     {27, "float6e2m3"}, {28, "float6e3m2"}};

}  // namespace

const ElementType& element_type(std::int64_t code) {
  const auto* const type = std::ranges::find(kElementTypes, code, &ElementType::code);
  if (type != std::end(kElementTypes)) return *type;
  for (const auto& [missing, name] : kMissingTypes) {
    if (missing == code) unsupported("the element type {} is not supported", name);
  }
  unsupported("the element type number {} is not supported", code);
}

const ElementType& element_type(DType dtype) {
  return *std::ranges::find(kElementTypes, dtype, &ElementType::dtype);
}

Value wrapped(const Value& x, const ElementType& type) {
  if (type.is_native || type.bits == 64) return x;
  const std::int64_t half = std::int64_t{1} << (type.bits - 1);
  return type.is_signed ? bitwise_and(x + half, 2 * half - 1) - half : bitwise_and(x, 2 * half - 1);
}

}  // namespace kbay::onnx
