// Typed, strided tensors in memory that the host can address.
#pragma once

#include <kbay/sdk/boundary.hpp>
#include <kbay/sdk/graph.hpp>
#include <kbay/types.hpp>

namespace kbay::sdk {

/// T is float, double, kbay::Float16, kbay::BFloat16, an integer or bool, and may be const.
template <class T>
class View {
 public:
  View(const kbay_tensor& tensor, kbay_buffer buffer)
      : tensor_(tensor), first_(address<T>(buffer)) {
    if (tensor.dtype != static_cast<kbay_dtype>(dtype_of<T>()))
      throw Failure(KBAY_INVALID_ARGUMENT, std::string("a view of ") +
                                               name_of(static_cast<kbay_dtype>(dtype_of<T>())) +
                                               " cannot show a tensor of " + name_of(tensor.dtype));
  }

  [[nodiscard]] const kbay_tensor& tensor() const { return tensor_; }
  [[nodiscard]] T* data() const { return first_; }
  /// A negative axis counts from the end, here and below.
  [[nodiscard]] std::int64_t size(int axis) const { return tensor_.shape[from_front(axis)]; }

  /// One index for each axis.
  template <class... Indices>
  T& operator()(Indices... indices) const {
    std::int64_t offset = 0;
    [[maybe_unused]] int axis = 0;
    ((offset += indices * tensor_.strides[axis++]), ...);
    return first_[offset];
  }

  /// Takes `count` indices along `axis`, from `start` and `step` apart.
  [[nodiscard]] View slice(int axis, std::int64_t start, std::int64_t count = 1,
                           std::int64_t step = 1) const {
    View part = *this;
    part.first_ += start * tensor_.strides[from_front(axis)];
    part.tensor_.shape[from_front(axis)] = count;
    part.tensor_.strides[from_front(axis)] *= step;
    return part;
  }

  /// Broadcasts to the shape of `like`, by NumPy's rules.
  [[nodiscard]] View broadcast(const kbay_tensor& like) const {
    View wide = *this;
    wide.tensor_.rank = like.rank;
    for (int axis = 0; axis < like.rank; ++axis) {
      const int own = axis - (like.rank - tensor_.rank);
      wide.tensor_.shape[axis] = like.shape[axis];
      wide.tensor_.strides[axis] = own < 0 || tensor_.shape[own] == 1 ? 0 : tensor_.strides[own];
    }
    return wide;
  }

 private:
  [[nodiscard]] int from_front(int axis) const { return axis < 0 ? axis + tensor_.rank : axis; }

  kbay_tensor tensor_;
  T* first_;
};

/// Calls `body` on corresponding elements of views of the same shape, in row-major order.
template <class Body, class First, class... Rest>
void for_each(Body body, const View<First>& first, const View<Rest>&... rest) {
  const kbay_tensor& whole = first.tensor();
  if (!(same_shape(whole, rest.tensor()) && ...))
    throw Failure(KBAY_INVALID_ARGUMENT, "the views differ in shape");
  if (whole.rank == 0) return void(body(*first.data(), *rest.data()...));
  const int last = whole.rank - 1;
  const auto walk = [&](const auto& self, int axis, First* a, Rest*... others) -> void {
    const std::int64_t size = whole.shape[axis];
    if (axis < last) {
      for (std::int64_t i = 0; i < size; ++i)
        self(self, axis + 1, a + i * whole.strides[axis],
             others + i * rest.tensor().strides[axis]...);
    } else if (whole.strides[last] == 1 && ((rest.tensor().strides[last] == 1) && ...)) {
      for (std::int64_t i = 0; i < size; ++i) body(a[i], others[i]...);  // vectorizable
    } else {
      for (std::int64_t i = 0; i < size; ++i)
        body(a[i * whole.strides[last]], others[i * rest.tensor().strides[last]]...);
    }
  };
  walk(walk, 0, first.data(), rest.data()...);
}

}  // namespace kbay::sdk
