// The microkernel for AVX512-BF16. `Vector` is 16 lanes of 32 bits: a register, or a software
// model.
#pragma once

#include "bf16/unit.hpp"

namespace kbay::cpu {

template <class Vector, int Rows>
void multiply_strip(const PairProduct& product, Index row, Index col) {
  constexpr Index kLanes = 16;
  float* const c = product.c + row * product.c_row + col;
  const std::uint16_t* const a = product.a + row * product.a_row;
  const std::uint32_t* b = product.b + col / kPairPanel * product.b_panel;
  Vector sums[2 * Rows] = {};
  const auto place = [&](int i) { return c + i / 2 * product.c_row + i % 2 * kLanes; };
  for (Index k = 0; k < product.depth; k += 2, b += kPairPanel) {
    const Vector columns[] = {Vector::load(b), Vector::load(b + kLanes)};
#pragma GCC unroll 16
    for (int i = 0; i < 2 * Rows; ++i)
      sums[i].add_dot(Vector::broadcast(a + i / 2 * product.a_row + k), columns[i % 2]);
  }
#pragma GCC unroll 16
  for (int i = 0; i < 2 * Rows; ++i) {
    // Adding the earlier sums last keeps the rounding error of a long sum small.
    if (product.accumulate) sums[i].add(Vector::load(place(i)));
    sums[i].store(place(i));
  }
}

template <class Vector>
void multiply_with_vectors(const PairProduct& product) {
  for (Index col = 0; col < product.cols; col += kPairPanel) {
    Index row = 0;
    for (; row + 8 <= product.rows; row += 8) multiply_strip<Vector, 8>(product, row, col);
    // There is room for the rows that these compute beyond the last.
    for (; row + 1 < product.rows; row += 4) multiply_strip<Vector, 4>(product, row, col);
    if (row < product.rows) multiply_strip<Vector, 1>(product, row, col);
  }
}

}  // namespace kbay::cpu
