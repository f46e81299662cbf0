// The microkernel for AMX. `Tiles` provides the instructions: the real ones, or a software model.
#pragma once

#include "units/unit.hpp"

namespace kbay::cpu {

/// The operand of LDTILECFG.
struct alignas(64) TileConfig {
  std::uint8_t palette = 1;
  std::uint8_t start_row = 0;
  std::uint8_t reserved[14] = {};
  std::uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
static_assert(sizeof(TileConfig) == 64);

/// 16 or 32 rows of one panel of c. Tiles 0 to 3 hold c, 4 and 5 hold a, and 6 and 7 hold b.
template <bool HasSecondRows, class Tiles, class Sum>
void multiply_tiles(Tiles& tiles, const WordProduct<Sum>& product, Index row, Index col) {
  constexpr Index kHalf = 16;  // the rows of a tile, and its columns of 32 bits
  const Index a_bytes = product.a_row * 2;
  const Index c_bytes = product.c_row * 4;
  Sum* const upper = product.c + row * product.c_row + col;
  Sum* const lower = upper + kHalf * product.c_row;
  const auto each_result = [&](auto body) {
    body(std::integral_constant<int, 0>(), upper);
    body(std::integral_constant<int, 1>(), upper + kHalf);
    if constexpr (HasSecondRows) {
      body(std::integral_constant<int, 2>(), lower);
      body(std::integral_constant<int, 3>(), lower + kHalf);
    }
  };
  each_result([&](auto tile, const Sum* c) {
    product.accumulate ? tiles.template load<tile>(c, c_bytes) : tiles.template zero<tile>();
  });
  const std::uint16_t* const a = product.a + row * product.a_row;
  const std::uint32_t* b = product.b + col / kPairPanel * product.b_panel;
  for (Index k = 0; k < product.depth; k += 2 * kHalf, b += kHalf * kPairPanel) {
    tiles.template load<4>(a + k, a_bytes);
    tiles.template load<6>(b, kPairPanel * 4);
    tiles.template multiply_add<Sum, 0, 4, 6>();
    tiles.template load<7>(b + kHalf, kPairPanel * 4);
    tiles.template multiply_add<Sum, 1, 4, 7>();
    if constexpr (HasSecondRows) {
      tiles.template load<5>(a + kHalf * product.a_row + k, a_bytes);
      tiles.template multiply_add<Sum, 2, 5, 6>();
      tiles.template multiply_add<Sum, 3, 5, 7>();
    }
  }
  each_result([&](auto tile, Sum* c) { tiles.template store<tile>(c, c_bytes); });
}

template <class Tiles, class Sum>
void multiply_with_tiles(const WordProduct<Sum>& product) {
  // Other libraries on this thread have configurations of their own, so none is kept.
  static constexpr TileConfig kConfig;
  Tiles tiles(kConfig);
  for (Index row = 0; row < product.rows; row += 2 * PairProduct::kRowStep) {
    for (Index col = 0; col < product.cols; col += kPairPanel) {
      product.rows - row > PairProduct::kRowStep ? multiply_tiles<true>(tiles, product, row, col)
                                                 : multiply_tiles<false>(tiles, product, row, col);
    }
  }
}

}  // namespace kbay::cpu
