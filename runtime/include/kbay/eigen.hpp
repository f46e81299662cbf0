// Zero-copy conversion between Eigen matrices and tensors. The application supplies Eigen.
#pragma once

#include <Eigen/Core>
#include <kbay/tensor.hpp>

namespace kbay {

/// A matrix, array, map or block as a tensor of rank 2. The memory has to outlive the tensor.
template <class Matrix>
Tensor from_eigen(Matrix&& matrix) {
  using Plain = std::remove_cvref_t<Matrix>;
  static_assert(std::is_lvalue_reference_v<Matrix> ||
                    !std::is_base_of_v<Eigen::PlainObjectBase<Plain>, Plain>,
                "a temporary matrix would not outlive the tensor");
  return Tensor::wrap(matrix.data(), {dtype_of<typename Plain::Scalar>(),
                                      {matrix.rows(), matrix.cols()},
                                      {matrix.rowStride(), matrix.colStride()}});
}

/// A host tensor of rank 1 (as a column) or 2, as an Eigen map. A const T gives a read-only map.
template <class T>
auto to_eigen(const Tensor& tensor) {
  const TensorSpec& spec = tensor.spec();
  const std::size_t rank = spec.shape.size();
  if (!tensor.on_host() || spec.dtype != dtype_of<T>() || rank < 1 || rank > 2) {
    throw Error(ErrorCode::invalid_argument, "to_eigen: needs a host tensor of " +
                                                 to_string(dtype_of<T>()) +
                                                 " with rank 1 or 2, and got " + to_string(spec) +
                                                 (tensor.on_host() ? "" : " on a device"));
  }
  using Matrix = Eigen::Matrix<std::remove_const_t<T>, -1, -1, Eigen::RowMajor>;
  using Stride = Eigen::Stride<-1, -1>;
  const Eigen::Index columns = rank == 2 ? spec.shape[1] : 1;
  const Stride stride(spec.strides[0], rank == 2 ? spec.strides[1] : 1);
  if constexpr (std::is_const_v<T>) {
    return Eigen::Map<const Matrix, 0, Stride>(static_cast<T*>(tensor.data()), spec.shape[0],
                                               columns, stride);
  } else {
    return Eigen::Map<Matrix, 0, Stride>(static_cast<T*>(tensor.mutable_data()), spec.shape[0],
                                         columns, stride);
  }
}

}  // namespace kbay
