#pragma once

#include "kernels.hpp"

namespace kbay::cpu {

/// c = a b, or c += a b, as the matrix units compute it: each step multiplies the parts of two
/// 32-bit words and adds them up. An element of a has 16 bits, and may be two int8. Strides and
/// `depth` are in elements. For a unit, `cols` and `depth` are multiples of kPairPanel, and `depth`
/// is not 0.
template <class Sum>
struct WordProduct {
  static constexpr Index kRowStep = 16;  ///< a and c have room for a multiple of this many rows

  Index rows;
  Index cols;
  Index depth;
  const std::uint16_t* a;
  Index a_row;
  const std::uint32_t* b;  ///< panels, in which each column has one word in a row
  Index b_panel;           ///< stride between the columns of panels
  Sum* c;
  Index c_row;
  bool accumulate;
};

using PairProduct = WordProduct<float>;
using Int8Product = WordProduct<std::int32_t>;

}  // namespace kbay::cpu
