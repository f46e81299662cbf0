// Affine quantization, and products of quantized tensors with exact sums.
#include "ops/shapes.hpp"
#include "ops/window.hpp"

namespace kbay::onnx {
namespace {

/// Whether a zero point is left out, or is all zeros, as that of symmetric weights is.
bool is_zero(const Node& node, std::size_t input) {
  return !node.given(input) ||
         (node.is_known(input) &&
          std::ranges::count(node.integers(input), 0) == product(node.shape(input)));
}

/// A scale or a zero point, given for the tensor, an axis or blocks, shaped like the first input.
Value parameter(const Node& node, std::size_t input) {
  if (!node.given(input)) return 0;
  const std::int64_t block = node.size("block_size", 0, 0);
  if (product(node.shape(input)) == 1) return reshape(node[input], {});
  const std::int64_t axis = node.axis(1);
  if (block == 0) return along_axis(node[input], axis, node.rank());
  return index_select(node[input], floor_divide(node.positions(node.shape()[axis]), block), axis);
}

Value quantized(const Value& x, const Value& scale, const Value& zero_point,
                const ElementType& type) {
  if (type.is_native) return quantize(x, scale, zero_point, type.dtype);
  if (type.bits > 16) unsupported("quantizing to {} is not supported", type.name);
  const std::int64_t low = type.is_signed ? -(1 << (type.bits - 1)) : 0;
  return cast(clamp(quantize(x, scale, zero_point, DType::i32), low, low + (1 << type.bits) - 1),
              type.dtype);
}

Results quantize_linear(Node& node) {
  const auto chosen = [&](std::string_view attribute, const ElementType& fallback) {
    return node.integer(attribute, 0) == 0 ? &fallback : &element_type(node.integer(attribute));
  };
  node.result_type = chosen("output_dtype", node.given(2) ? node.type(2) : element_type(DType::u8));
  const DType real = chosen("precision", node.type(1))->dtype;
  return quantized(cast(node[0], real), cast(parameter(node, 1), real), parameter(node, 2),
                   *node.result_type);
}

Results dequantize_linear(Node& node) {
  const std::int64_t code = node.integer("output_dtype", 0);
  return dequantize(node[0],
                    cast(parameter(node, 1), code == 0 ? node.dtype(1) : element_type(code).dtype),
                    is_zero(node, 2) ? Value(0) : parameter(node, 2));
}

Results quantize_dynamically(Node& node) {
  const Value low = minimum(min(node[0]), 0);
  const Value range = maximum(max(node[0]), 0) - low;
  const Value scale = where(range == 0, 1, range / 255);
  const Value zero_point = quantize(-low, scale, 0, DType::u8);
  return {quantize(node[0], scale, zero_point, DType::u8), scale, zero_point};
}

/// A parameter that is one number, or one for each index of an axis that is `trailing` from the
/// end.
Value broadcast_parameter(const Node& node, std::size_t input, std::int64_t trailing) {
  if (product(node.shape(input)) == 1) return reshape(node[input], {});
  return node.rank(input) == 1 ? along_axis(node[input], 0, trailing) : node[input];
}

Value centred(const Node& node, std::size_t input, std::size_t zero_point, std::int64_t trailing) {
  const Value x = cast(node[input], DType::i32);
  return is_zero(node, zero_point)
             ? x
             : x - cast(broadcast_parameter(node, zero_point, trailing), DType::i32);
}

/// Sums of products of integers from -255 to 255. f32 holds them exactly for up to 256 terms, and
/// f64 for any number.
Value exact_product(const Value& a, const Value& b, std::int64_t terms,
                    const std::function<Value(const Value&, const Value&)>& multiply) {
  const DType real = terms <= 256 ? DType::f32 : DType::f64;
  return cast(round(multiply(cast(a, real), cast(b, real))), DType::i32);
}

/// The pass int8_products takes a product with a matrix.
Value integer_matmul(const Value& a, const Value& b) {
  return b.shape().size() == 2 ? matmul(a, b)
                               : exact_product(a, b, a.shape().at(a.shape().size() - 1), matmul);
}

Value integer_convolution(const Node& node, const Value& x, const Value& w) {
  // Always in f64, because an f32 convolution may be computed by Winograd's method.
  return exact_product(
      x, w, std::numeric_limits<std::int64_t>::max(),
      [&](const Value& image, const Value& filter) { return convolved(node, image, filter); });
}

/// The second half of a QLinear op, whose inputs 1, 4 and 6 are scales.
Value requantized(const Node& node, const Value& sums, std::int64_t first_trailing,
                  std::int64_t second_trailing) {
  const Value scale = widened(broadcast_parameter(node, 1, first_trailing)) *
                      widened(broadcast_parameter(node, 4, second_trailing)) /
                      widened(broadcast_parameter(node, 6, 1));
  return quantize(cast(sums, DType::f32) * scale, 1, broadcast_parameter(node, 7, 1),
                  node.dtype(7));
}

Results quantized_convolution(Node& node) {
  Value sums = integer_convolution(node, centred(node, 0, 2, 1), centred(node, 3, 5, node.rank()));
  if (node.given(8)) sums = sums + along_axis(node[8], 0, node.rank() - 1);
  return requantized(node, sums, 1, node.rank() - 1);
}

}  // namespace

Ops quantization_ops() {
  using N = Node&;
  constexpr const char* kConvolution = "auto_pad dilations group kernel_shape pads strides";
  return {{"ConvInteger", 4, kConvolution,
           [](N node) {
             return integer_convolution(node, centred(node, 0, 2, 1),
                                        centred(node, 1, 3, node.rank()));
           }},
          {"DequantizeLinear", 3, "axis block_size output_dtype", dequantize_linear, kAnyInteger},
          {"DynamicQuantizeLinear", 1, "", quantize_dynamically},
          {"MatMulInteger", 4, "",
           [](N node) { return integer_matmul(centred(node, 0, 2, 2), centred(node, 1, 3, 1)); }},
          {"QLinearConv", 9, kConvolution, quantized_convolution},
          {"QLinearMatMul", 8, "",
           [](N node) {
             return requantized(
                 node, integer_matmul(centred(node, 0, 2, 2), centred(node, 3, 5, 1)), 2, 1);
           }},
          {"QuantizeLinear", 3, "axis block_size output_dtype precision saturate", quantize_linear,
           kAnyInteger}};
}

}  // namespace kbay::onnx
