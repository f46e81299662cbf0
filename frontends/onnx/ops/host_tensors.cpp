#include "ops/host_tensors.hpp"

#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

Shape without_axis(Shape sizes, std::int64_t axis) {
  sizes.erase(sizes.begin() + axis);
  return sizes;
}

/// Fills a tensor whose slice i along `axis` is the contiguous block at `source(i, outer index)`.
template <class Source>
Tensor assembled(DType dtype, const Shape& shape, std::int64_t axis, Source source) {
  const Tensor result = Tensor::empty(dtype, shape);
  const std::int64_t bytes = product(sub_shape(shape, axis + 1)) * size_of(dtype);
  auto* next = static_cast<std::byte*>(result.mutable_data());
  for (std::int64_t line = 0, lines = result.size() > 0 ? product(sub_shape(shape, 0, axis)) : 0;
       line < lines; ++line) {
    for (std::int64_t i = 0; i < shape[axis]; ++i) {
      const auto [tensor, block] = source(i, line);
      next =
          std::copy_n(static_cast<const std::byte*>(tensor->data()) + block * bytes, bytes, next);
    }
  }
  return result;
}

}  // namespace

Tensor slice_at(const Tensor& x, std::int64_t axis, std::int64_t index) {
  return x.view(without_axis(x.shape(), axis), without_axis(x.strides(), axis),
                x.size() > 0 ? index * x.strides()[axis] : 0);
}

Tensor stacked(const std::vector<Tensor>& parts, std::int64_t axis, const TensorSpec& like) {
  const TensorSpec first = parts.empty() ? like : TensorSpec{parts[0].dtype(), parts[0].shape()};
  std::vector<Tensor> dense;
  for (const Tensor& part : parts) {
    if (part.dtype() != first.dtype || part.shape() != first.shape)
      refuse("an output changes between iterations, from {} to {}", to_string(first),
             to_string(TensorSpec{part.dtype(), part.shape()}));
    dense.push_back(part.to_host());
  }
  Shape shape = first.shape;
  axis = normalized_axis(axis, std::ssize(shape) + 1);
  shape.insert(shape.begin() + axis, std::ssize(parts));
  return assembled(first.dtype, shape, axis,
                   [&](std::int64_t i, std::int64_t line) { return std::pair(&dense[i], line); });
}

Tensor selected_slices(const Tensor& x, std::int64_t axis, const Shape& indices) {
  const Tensor dense = x.to_host();
  Shape shape = x.shape();
  const std::int64_t size = std::exchange(shape[axis], std::ssize(indices));
  return assembled(x.dtype(), shape, axis, [&](std::int64_t i, std::int64_t line) {
    return std::pair(&dense, line * size + indices[i]);
  });
}

}  // namespace kbay::onnx
