// The formats of quantized weights. It has no source file, because plugins use it too.
#pragma once

#include <bit>
#include <cstring>
#include <kbay/types.hpp>
#include <string_view>

namespace kbay::detail {

using BlockBytes = const std::uint8_t*;

inline float half_at(BlockBytes bytes) {
  return static_cast<float>(
      std::bit_cast<Float16>(static_cast<std::uint16_t>(bytes[0] | bytes[1] << 8)));
}

/// Element `i` of a run whose low nibbles come first, and then its high ones.
inline int nibble_at(BlockBytes bytes, int count, int i) {
  return bytes[i % count] >> (i / count * 4) & 15;
}

inline float decode_q8_0(BlockBytes block, int i) {
  return half_at(block) * static_cast<float>(static_cast<std::int8_t>(block[2 + i]));
}

inline float decode_q4_0(BlockBytes block, int i) {
  return half_at(block) * static_cast<float>(nibble_at(block + 2, 16, i) - 8);
}

inline float decode_q5_0(BlockBytes block, int i) {
  const int high = block[2 + i / 8] >> (i % 8) & 1;
  return half_at(block) * static_cast<float>(nibble_at(block + 6, 16, i) + 16 * high - 16);
}

// Each group of 32 has a scale and a minimum of 6 bits.
inline float decode_q4_k(BlockBytes block, int i) {
  const int group = i / 32;
  const auto six_bits = [&](int which) {
    const int own = block[4 + 4 * which + group % 4];
    return static_cast<float>(group < 4 ? own & 63
                                        : (block[8 + group] >> (4 * which) & 15) | own >> 6 << 4);
  };
  const auto level = static_cast<float>(nibble_at(block + 16 + i / 64 * 32, 32, i % 64));
  return half_at(block) * six_bits(0) * level - half_at(block + 2) * six_bits(1);
}

// Each group of 16 has a scale of 8 bits.
inline float decode_q6_k(BlockBytes block, int i) {
  const int low = nibble_at(block + i / 128 * 64, 64, i % 128);
  const int high = block[128 + i / 128 * 32 + i % 32] >> (i % 128 / 32 * 2) & 3;
  return half_at(block + 208) * static_cast<float>(static_cast<std::int8_t>(block[192 + i / 16])) *
         static_cast<float>(low + 16 * high - 32);
}

// An f32 scale, the levels, a signed zero point and an unused byte.
template <int Bits>
float decode_nbits(BlockBytes block, int i) {
  float scale = 0;
  std::memcpy(&scale, block, sizeof scale);
  const int level =
      Bits == 4 ? nibble_at(block + 4, 16, i) : static_cast<std::int8_t>(block[4 + i]);
  return scale * static_cast<float>(level - static_cast<std::int8_t>(block[4 + 4 * Bits]));
}

struct BlockTraits {
  BlockFormat format;
  std::string_view name;
  std::string_view dequantize;  ///< the names of its two ops
  std::string_view matmul;
  int elements;
  int bytes;
  int scales_at;  ///< where its f16 scales are, and how many. With none, it has one in f32.
  int scales;
  float (*decode)(BlockBytes block, int i);  ///< each value is rounded at most once
};

/// In the order of BlockFormat.
inline constexpr BlockTraits kBlockFormats[] = {
    {BlockFormat::q8_0, "q8_0", "dequantize_q8_0", "matmul_q8_0", 32, 34, 0, 1, decode_q8_0},
    {BlockFormat::q4_0, "q4_0", "dequantize_q4_0", "matmul_q4_0", 32, 18, 0, 1, decode_q4_0},
    {BlockFormat::q5_0, "q5_0", "dequantize_q5_0", "matmul_q5_0", 32, 22, 0, 1, decode_q5_0},
    {BlockFormat::q4_k, "q4_k", "dequantize_q4_k", "matmul_q4_k", 256, 144, 0, 2, decode_q4_k},
    {BlockFormat::q6_k, "q6_k", "dequantize_q6_k", "matmul_q6_k", 256, 210, 208, 1, decode_q6_k},
    {BlockFormat::nbits4, "nbits4", "dequantize_nbits4", "matmul_nbits4", 32, 22, 0, 0,
     decode_nbits<4>},
    {BlockFormat::nbits8, "nbits8", "dequantize_nbits8", "matmul_nbits8", 32, 38, 0, 0,
     decode_nbits<8>},
};

/// Sets the scale of a block, or its second one.
inline void store_scale(std::uint8_t* block, const BlockTraits& format, float scale,
                        int which = 0) {
  const Float16 half(scale);
  if (format.scales == 0) {
    std::memcpy(block + format.scales_at, &scale, sizeof scale);
  } else {
    std::memcpy(block + format.scales_at + which * sizeof half, &half, sizeof half);
  }
}

/// The row in which `field` equals `value`, or null.
template <class Field, class Value>
constexpr const BlockTraits* find_block_format(Field BlockTraits::* field, const Value& value) {
  for (const BlockTraits& traits : kBlockFormats) {
    if (traits.*field == value) return &traits;
  }
  return nullptr;
}

/// The format that an op decodes, or null.
constexpr const BlockTraits* block_format_of(std::string_view op) {
  const BlockTraits* const found = find_block_format(&BlockTraits::matmul, op);
  return found != nullptr ? found : find_block_format(&BlockTraits::dequantize, op);
}

/// With --allow-int8, so many activations share a scale.
constexpr int kInt8Group = 32;

}  // namespace kbay::detail
