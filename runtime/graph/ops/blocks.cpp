// dequantize_FORMAT and matmul_FORMAT, on the bytes of block-quantized weights. The decompositions
// take bytes apart in f32, which is exact, so that a device needs no integer ops for them.
#include <cmath>
#include <kbay/ops.hpp>
#include <utility>

#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"

namespace kbay::detail {
namespace {

/// `width` bits of each whole number, from bit `first` on.
Value bits(const Value& numbers, int first, int width) {
  const auto above = [&](int bit) {
    return bit == 0 ? numbers : trunc(numbers * std::ldexp(1.0, -bit));
  };
  return above(first) - above(first + width) * std::ldexp(1.0, width);
}

Value as_signed(const Value& bytes) { return where(bytes < 128, bytes, bytes - 256); }

/// The IEEE 754 number with these fields. `fraction` is below 1.
Value number(const Value& is_negative, const Value& exponent, int width, const Value& fraction) {
  const Value is_large = bits(exponent, width - 1, 1) == 1;
  Value size = where(exponent == 0, 2 * fraction, 1 + fraction);
  size = where(is_large, 2 * size, size);
  // All factors are on the same side of 1, so that no partial product leaves the range.
  for (int bit = 0; bit < width - 1; ++bit) {
    const Value is_set = bits(exponent, bit, 1) == 1;
    size = where(is_large, where(is_set, size * std::ldexp(1.0, 1 << bit), size),
                 where(is_set, size, size * std::ldexp(1.0, -(1 << bit))));
  }
  size =
      where(exponent < (1 << width) - 1, size, where(fraction == 0, size * HUGE_VAL, size * NAN));
  return where(is_negative, -size, size);
}

/// The blocks as the rows of a matrix.
class Blocks {
 public:
  Blocks(const Value& bytes, const BlockTraits& format)
      : count_(element_count(bytes.shape()) / format.bytes),
        bytes_(reshape(bytes, {count_, format.bytes})) {}

  [[nodiscard]] Value bytes(int first, int count) const {
    return cast(slice(bytes_, 1, first, first + count), DType::f32);
  }

  [[nodiscard]] Value half(int at) const {
    const Value word = bytes(at, 1) + 256 * bytes(at + 1, 1);
    return number(word >= 32768, bits(word, 10, 5), 5, bits(word, 0, 10) * 0x1p-10);
  }

  [[nodiscard]] Value single(int at) const {
    const Value high = bytes(at + 2, 1) + 256 * bytes(at + 3, 1);
    const Value fraction = bytes(at, 1) + 256 * bytes(at + 1, 1) + 65536 * bits(high, 0, 7);
    return number(high >= 32768, bits(high, 7, 8), 8, fraction * 0x1p-23);
  }

  /// Splits each of `runs` runs of `length` bytes into fields, of which the lowest of all come
  /// first.
  [[nodiscard]] Value fields(int first, int runs, int length, int width) const {
    const Value all = reshape(bytes(first, runs * length), {count_, runs, length});
    Values parts;
    for (int bit = 0; bit < 8; bit += width) parts.push_back(bits(all, bit, width));
    return reshape(concat(parts, 2), {count_, runs * length * 8 / width});
  }

  /// Repeats each column for a group of `size` elements.
  [[nodiscard]] Value for_groups(const Value& columns, int size) const {
    const std::int64_t groups = columns.shape()[1];
    return reshape(broadcast(unsqueeze(columns, 2), {count_, groups, size}),
                   {count_, groups * size});
  }

 private:
  std::int64_t count_;
  Value bytes_;
};

Value decoded(const Blocks& b, BlockFormat format) {
  const auto six_bits = [&](int which) {
    const Value own = b.bytes(4 + 4 * which, 4);
    return concat(bits(own, 0, 6), bits(b.bytes(12, 4), 4 * which, 4) + 16 * bits(own, 6, 2), 1);
  };
  switch (format) {
    case BlockFormat::q8_0: return b.half(0) * as_signed(b.bytes(2, 32));
    case BlockFormat::q4_0: return b.half(0) * (b.fields(2, 1, 16, 4) - 8);
    case BlockFormat::q5_0:
      return b.half(0) * (b.fields(6, 1, 16, 4) + 16 * b.fields(2, 4, 1, 1) - 16);
    case BlockFormat::q4_k:
      return b.for_groups(b.half(0) * six_bits(0), 32) * b.fields(16, 4, 32, 4) -
             b.for_groups(b.half(2) * six_bits(1), 32);
    case BlockFormat::q6_k:
      return b.for_groups(b.half(208) * as_signed(b.bytes(192, 16)), 16) *
             (b.fields(0, 2, 64, 4) + 16 * b.fields(128, 2, 32, 2) - 32);
    case BlockFormat::nbits4:
      return b.single(0) * (b.fields(4, 1, 16, 4) - as_signed(b.bytes(20, 1)));
    case BlockFormat::nbits8:
      return b.single(0) * (as_signed(b.bytes(4, 32)) - as_signed(b.bytes(36, 1)));
    case BlockFormat::none: break;
  }
  refuse("there is no block format");
}

Shape decoded_shape(const Type& bytes, BlockFormat format) {
  return value_shape({.dtype = bytes.dtype, .shape = bytes.shape, .format = format});
}

std::vector<Type> infer_dequantize(Call& call) {
  return {{DType::f32, decoded_shape(call.type(0), call.op.block_format)}};
}

std::vector<Type> infer_matmul(Call& call) {
  const Type x = call.floating(0);
  const Shape w = decoded_shape(call.type(1), call.op.block_format);
  if (x.shape.size() != 2 || w.size() != 2 || x.shape[1] != w[1])
    call.refuse("needs rows [M,K] and weights [N,K], and got ", x.shape, " and ", w);
  return {{x.dtype, {x.shape[0], w[0]}}};
}

OpDef dequantize_op(const BlockTraits& format) {
  return {
      .name = format.dequantize,
      .infer = infer_dequantize,
      .decompose =
          [&format](const Values& inputs, const Attributes&) {
            return Values{reshape(decoded({inputs[0], format}, format.format),
                                  decoded_shape({DType::u8, inputs[0].shape()}, format.format))};
          },
      .output_axis_of =
          [](std::size_t, std::size_t axis, const Shapes& inputs, const Attributes&) {
            return axis + 1 < inputs[0].size() ? std::optional(axis) : std::nullopt;
          },
      .block_format = format.format};
}

OpDef matmul_op(const BlockTraits& format) {
  return {
      .name = format.matmul,
      .min_inputs = 2,
      .max_inputs = 2,
      .infer = infer_matmul,
      .decompose =
          [&format](const Values& inputs, const Attributes&) {
            const Value weights =
                cast(apply_one(format.dequantize, {inputs[1]}), inputs[0].dtype());
            return Values{matmul(inputs[0], transpose(weights))};
          },
      .terms = [](const Shapes& inputs, const Shape&, const Attributes&) { return inputs[0][1]; },
      .output_axis_of =
          [](std::size_t input, std::size_t axis, const Shapes&, const Attributes&) {
            return axis == 0 ? std::optional(input) : std::nullopt;
          },
      .flops_per_term = 2,
      .rounding = Rounding::as_decomposed,
      .takes_epilogue = true,
      .block_format = format.format};
}

}  // namespace

std::vector<OpDef> block_ops() {
  std::vector<OpDef> ops;
  for (const BlockTraits& format : kBlockFormats)
    ops.insert(ops.end(), {dequantize_op(format), matmul_op(format)});
  return ops;
}

}  // namespace kbay::detail
