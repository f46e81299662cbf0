#pragma once

#include <kbay/sdk/fusion.hpp>

#include "kernels.hpp"

namespace kbay::cpu {

/// Where one operand's part of a tile is. The strides are in elements.
struct Cursor {
  char* data;
  Index row_stride;
  Index col_stride;
  Index ahead = 0;  ///< byte offset of the tile to prefetch, or 0 for none
};

/// Whether the tensor is one element, broadcast.
inline bool is_uniform(const kbay_tensor& tensor) {
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != 0) return false;
  }
  return sdk::element_count(tensor) > 0;
}

}  // namespace kbay::cpu
