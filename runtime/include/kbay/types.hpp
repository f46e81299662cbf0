#pragma once

#include <cstdint>
#include <kbay/error.hpp>
#include <kbay/half.hpp>
#include <string>
#include <type_traits>
#include <vector>

namespace kbay {

enum class DType : std::int32_t { f64 = 1, f32, f16, bf16, i64, i32, u8, boolean, i8 };

/// Formats of quantized weights, in blocks along the last axis. The last two hold the weights of
/// ONNX's MatMulNBits, and the others are GGUF's.
enum class BlockFormat : std::int32_t { none, q8_0, q4_0, q5_0, q4_k, q6_k, nbits4, nbits8 };

using Shape = std::vector<std::int64_t>;
using Strides = std::vector<std::int64_t>;  ///< in elements; may be zero or negative
using Axes = std::vector<std::int64_t>;     ///< negative ones count from the end

/// All that a plan needs to know about a tensor.
struct TensorSpec {
  DType dtype = DType::f32;
  Shape shape{};
  Strides strides{};           ///< empty means contiguous row-major
  std::int64_t alignment = 0;  ///< of the first element, in bytes; 0 means the device's preference
  bool constant = false;       ///< the same values in every run, so an engine may prepack it
  /// If given, the dtype is u8, and each row holds the bytes of whole blocks. As a graph's input,
  /// such a tensor has the f32 values that it encodes.
  BlockFormat format = BlockFormat::none;

  bool operator==(const TensorSpec&) const = default;
};

KBAY_API std::int64_t size_of(DType dtype);
KBAY_API std::string to_string(DType dtype);             ///< "f32"
KBAY_API std::string to_string(const TensorSpec& spec);  ///< "f32[2,3]"
/// The shape of the values. It differs from `spec.shape` only for a block format.
KBAY_API Shape value_shape(const TensorSpec& spec);

template <class T>
constexpr DType dtype_of() {
  using U = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<U, double>) {
    return DType::f64;
  } else if constexpr (std::is_same_v<U, float>) {
    return DType::f32;
  } else if constexpr (std::is_same_v<U, Float16>) {
    return DType::f16;
  } else if constexpr (std::is_same_v<U, BFloat16>) {
    return DType::bf16;
  } else if constexpr (std::is_same_v<U, std::int64_t> || std::is_same_v<U, long long>) {
    return DType::i64;
  } else if constexpr (std::is_same_v<U, std::int32_t>) {
    return DType::i32;
  } else if constexpr (std::is_same_v<U, std::uint8_t>) {
    return DType::u8;
  } else if constexpr (std::is_same_v<U, std::int8_t>) {
    return DType::i8;
  } else {
    static_assert(std::is_same_v<U, bool>, "Kernelbay has no such element type");
    return DType::boolean;
  }
}

}  // namespace kbay
