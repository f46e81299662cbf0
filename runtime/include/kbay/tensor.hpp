#pragma once

#include <algorithm>
#include <kbay/types.hpp>
#include <memory>
#include <span>

namespace kbay {

namespace detail {
struct Access;
struct TensorData;
}  // namespace detail

/// A handle to strided memory, on the host or on a backend's device. Copies share the memory. A
/// host tensor can be used with any backend that runs on the host.
class KBAY_API Tensor {
 public:
  Tensor() = default;

  /// Allocates an uninitialized contiguous host tensor.
  static Tensor empty(DType dtype, const Shape& shape);
  /// A seeded random host tensor: standard normal floats, small integers, or uniform bools. With a
  /// `limit`, such as Port::index_limit, integers are drawn from [0, limit).
  static Tensor random(DType dtype, const Shape& shape, std::uint64_t seed, std::int64_t limit = 0);

  /// A host copy of `values`, which are in row-major order.
  template <class T>
  static Tensor from(const std::vector<T>& values, const Shape& shape) {
    Tensor tensor = empty_for(dtype_of<T>(), shape, values.size());
    std::copy(values.begin(), values.end(), static_cast<T*>(tensor.mutable_data()));
    return tensor;
  }

  /// Wraps the caller's host memory without copying. The memory must outlive the tensor, and is
  /// read-only if T is const. The shape and strides are checked against the span's length.
  template <class T, std::size_t N>
  static Tensor wrap(std::span<T, N> memory, const Shape& shape, const Strides& strides = {}) {
    const Shape whole{static_cast<std::int64_t>(memory.size())};
    return wrap(memory.data(), {dtype_of<T>(), whole}).view(shape, strides);
  }
  /// As above, from the first element's address. `owner` is held as long as the memory is in use.
  static Tensor wrap(void* first, const TensorSpec& spec, std::shared_ptr<void> owner = {});
  static Tensor wrap(const void* first, const TensorSpec& spec, std::shared_ptr<void> owner = {});

  [[nodiscard]] explicit operator bool() const { return data_ != nullptr; }
  /// The spec, with the strides and the alignment filled in.
  [[nodiscard]] const TensorSpec& spec() const;
  [[nodiscard]] DType dtype() const { return spec().dtype; }
  [[nodiscard]] const Shape& shape() const { return spec().shape; }
  [[nodiscard]] const Strides& strides() const { return spec().strides; }
  [[nodiscard]] std::int64_t size() const;  ///< the number of elements
  [[nodiscard]] bool on_host() const;

  /// The first element's address, on the host or on a device that has pointers.
  [[nodiscard]] const void* data() const;
  [[nodiscard]] void* mutable_data() const;  ///< fails if the tensor is read-only

  /// The same memory in another layout, starting `offset` elements after this tensor's first.
  [[nodiscard]] Tensor view(const Shape& shape, const Strides& strides = {},
                            std::int64_t offset = 0) const;

  /// Returns a read-only handle, with the caller's promise that the values will not change.
  /// Prepacked forms are made once, shared by the handle's copies, and live as long as they do. If
  /// the values do change, call this again to get a new handle.
  [[nodiscard]] Tensor as_constant() const;

  /// A contiguous host copy, converted as by `cast`. Synchronizes the backend's own stream.
  /// Quantized blocks are decoded, unless `dtype` is u8.
  [[nodiscard]] Tensor to_host(DType dtype) const;
  [[nodiscard]] Tensor to_host() const { return to_host(dtype()); }

  template <class T>
  [[nodiscard]] std::vector<T> to_vector() const {
    const Tensor host = to_host(dtype_of<T>());
    const T* first = static_cast<const T*>(host.data());
    return std::vector<T>(first, first + host.size());
  }

 private:
  friend struct detail::Access;
  static Tensor empty_for(DType dtype, const Shape& shape, std::size_t count);
  std::shared_ptr<const detail::TensorData> data_;
};

}  // namespace kbay
