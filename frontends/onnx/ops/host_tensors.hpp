// Rearranging tensors on the host, whatever their dtype.
#pragma once

#include "op.hpp"

namespace kbay::onnx {

/// A view of slice `index` along `axis`, without that axis.
Tensor slice_at(const Tensor& x, std::int64_t axis, std::int64_t index);
/// Joins tensors of one dtype and shape along a new `axis`. `like` gives those if there are none.
Tensor stacked(const std::vector<Tensor>& parts, std::int64_t axis, const TensorSpec& like);
Tensor selected_slices(const Tensor& x, std::int64_t axis, const Shape& indices);

}  // namespace kbay::onnx
