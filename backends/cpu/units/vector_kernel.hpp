// The microkernel for AVX512-BF16, AVX512-VNNI and NEON's dot product. `Vector` is 16 lanes of 32
// bits, in registers or in a software model.
#pragma once

#include "units/unit.hpp"

namespace kbay::cpu {

template <class Vector, int Rows, class Sum>
void multiply_strip(const WordProduct<Sum>& product, Index row, Index col) {
  constexpr Index kLanes = 16;
  Sum* const c = product.c + row * product.c_row + col;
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

template <class Vector, int Rows = 8, class Sum>
void multiply_with_vectors(const WordProduct<Sum>& product) {
  for (Index col = 0; col < product.cols; col += kPairPanel) {
    Index row = 0;
    for (; row + Rows <= product.rows; row += Rows) multiply_strip<Vector, Rows>(product, row, col);
    // There is room for the rows that these compute beyond the last.
    for (; row + 1 < product.rows; row += Rows / 2)
      multiply_strip<Vector, Rows / 2>(product, row, col);
    if (row < product.rows) multiply_strip<Vector, 1>(product, row, col);
  }
}

}  // namespace kbay::cpu
