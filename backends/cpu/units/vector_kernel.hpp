// The microkernel for AVX512-BF16, AVX512-VNNI and NEON's dot product. `Vector` is 16 lanes of 32
// bits, in registers or in a software model.
#pragma once

#include "units/unit.hpp"

namespace kbay::cpu {

/// The part of b that is needed next. Each step along K prefetches a little of it.
struct Lookahead {
  std::uintptr_t address;
  Index step;
};

template <class Vector, int Rows, class Sum>
void multiply_strip(const WordProduct<Sum>& product, Index row, Index col, Lookahead& shared) {
  Lookahead ahead = shared;
  constexpr Index kLanes = 16;
  Sum* const c = product.c + row * product.c_row + col;
  const std::uint16_t* const a = product.a + row * product.a_row;
  const std::uint32_t* b = product.b + col / kPairPanel * product.b_panel;
  Vector sums[2 * Rows] = {};
  const auto place = [&](int i) { return c + i / 2 * product.c_row + i % 2 * kLanes; };
  for (Index k = 0; k < product.depth; k += 2, b += kPairPanel) {
    prefetch(ahead.address += ahead.step);
    const Vector columns[] = {Vector::load(b), Vector::load(b + kLanes)};
#pragma GCC unroll 16
    for (int i = 0; i < 2 * Rows; ++i)
      sums[i].add_dot(Vector::broadcast(a + i / 2 * product.a_row + k), columns[i % 2]);
  }
  shared = ahead;
#pragma GCC unroll 16
  for (int i = 0; i < 2 * Rows; ++i) {
    // Adding the earlier sums last keeps the rounding error of a long sum small.
    if (product.accumulate) sums[i].add(Vector::load(place(i)));
    sums[i].store(place(i));
  }
}

template <class Vector, int Rows = 8, class Sum>
void multiply_with_vectors(const WordProduct<Sum>& product) {
  const Index words = product.depth / 2 * kPairPanel;
  const Index step = ceil_div(4 * kPairPanel, std::max<Index>(product.rows / Rows, 1));
  for (Index col = 0; col < product.cols; col += kPairPanel) {
    // After the last panel comes the first one's next slice of K, unless the panels have no more.
    const bool wraps = col + kPairPanel >= product.cols && words < product.b_panel;
    const Index next = wraps ? words : (col / kPairPanel + 1) * product.b_panel;
    Lookahead ahead{reinterpret_cast<std::uintptr_t>(product.b) + 4 * next - step, step};
    Index row = 0;
    for (; row + Rows <= product.rows; row += Rows)
      multiply_strip<Vector, Rows>(product, row, col, ahead);
    // There is room for the rows that these compute beyond the last.
    for (; row + 1 < product.rows; row += Rows / 2)
      multiply_strip<Vector, Rows / 2>(product, row, col, ahead);
    if (row < product.rows) multiply_strip<Vector, 1>(product, row, col, ahead);
  }
}

}  // namespace kbay::cpu
