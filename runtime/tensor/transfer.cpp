// Copies between the host and devices, and dtype conversions.
#include <cstring>
#include <kbay/backend.hpp>

#include "base/dtype.hpp"
#include "base/message.hpp"
#include "tensor/tensor_data.hpp"

namespace kbay {

using namespace detail;

namespace {

template <class To, class From>
void copy_row(To* to, const From* from, std::int64_t count, std::int64_t stride) {
  if constexpr (std::is_same_v<From, bool>) {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(from);
    for (std::int64_t i = 0; i < count; ++i) to[i] = convert<To>(bytes[i * stride] != 0);
  } else if (std::is_same_v<To, From> && stride == 1) {
    std::memcpy(static_cast<void*>(to), from, count * sizeof(To));
  } else {
    for (std::int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i * stride]);
  }
}

using RowCopy = void (*)(void*, const void*, std::int64_t, std::int64_t);

RowCopy row_copy(DType to_type, DType from_type) {
  return visit_dtype(to_type, [&]<class To>(To) {
    return visit_dtype(from_type, []<class From>(From) -> RowCopy {
      return [](void* to, const void* from, std::int64_t count, std::int64_t stride) {
        copy_row(static_cast<To*>(to), static_cast<const From*>(from), count, stride);
      };
    });
  });
}

Tensor dense_copy(const char* first, const TensorSpec& spec, DType dtype) {
  Tensor result = Tensor::empty(dtype, spec.shape);
  const std::int64_t count = result.size();
  if (count == 0) return result;
  const bool dense = is_dense(spec.shape, spec.strides);
  const std::int64_t length = dense ? count : spec.shape.back();
  const RowCopy copy = row_copy(dtype, spec.dtype);
  auto* to = static_cast<char*>(result.mutable_data());
  for (std::int64_t row = 0; row < count / length; ++row) {
    std::int64_t offset = 0;
    for (std::int64_t axis = std::ssize(spec.shape) - 2, rest = row; rest > 0;
         rest /= spec.shape[axis--]) {
      offset += rest % spec.shape[axis] * spec.strides[axis];
    }
    copy(to + row * length * size_of(dtype), first + offset * size_of(spec.dtype), length,
         dense ? 1 : spec.strides.back());
  }
  return result;
}

/// The values of a contiguous tensor, with the strides of `spec`.
Tensor laid_out_copy(const Tensor& dense, const TensorSpec& spec) {
  if (is_dense(spec.shape, normalized(spec).strides)) return dense;
  Tensor result = allocate_tensor(nullptr, spec);
  const std::int64_t element = size_of(spec.dtype);
  const auto* from = static_cast<const char*>(dense.data());
  char* const to = data_of(result).address();
  for (std::int64_t i = dense.size(); i-- > 0;) {
    std::int64_t offset = 0;
    for (std::int64_t axis = std::ssize(spec.shape) - 1, rest = i; rest > 0;
         rest /= spec.shape[axis--])
      offset += rest % spec.shape[axis] * spec.strides[axis];
    std::memcpy(to + offset * element, from + i * element, element);
  }
  return result;
}

Tensor decoded(const Tensor& blocks) {
  const BlockTraits& format = traits_of(blocks.spec().format);
  const Tensor bytes = blocks.to_host();
  Tensor result = Tensor::empty(DType::f32, value_shape(blocks.spec()));
  const auto* const from = static_cast<BlockBytes>(bytes.data());
  auto* const to = static_cast<float*>(result.mutable_data());
  for (std::int64_t i = 0, count = result.size(); i < count; ++i)
    to[i] = format.decode(from + i / format.elements * format.bytes,
                          static_cast<int>(i % format.elements));
  return result;
}

}  // namespace

Tensor Tensor::to_host(DType dtype) const {
  const TensorData& data = data_of(*this);
  if (data.spec.format != BlockFormat::none && dtype != DType::u8)
    return decoded(*this).to_host(dtype);
  if (!data.device) {
    const auto held = data.hold();
    Tensor copy = dense_copy(data.address(), data.spec, dtype);
    data.evict_mapping();
    return copy;
  }

  const Tensor staged = allocate_tensor(nullptr, data.spec);
  char* first = data_of(staged).address();
  data.device->download(first + data.extent.begin,
                        {data.buffer.handle, data.buffer.offset + data.extent.begin},
                        data.extent.bytes(), data.device->own_stream());
  data.device->synchronize_thread();
  const bool ready =
      dtype == data.spec.dtype && dtype != DType::boolean && is_dense(shape(), strides());
  return ready ? staged : dense_copy(first, data.spec, dtype);
}

Tensor Backend::upload(const Tensor& tensor) const {
  Device& device = *data_->device;
  if (data_of(tensor).usable_on(device)) return tensor;
  const bool ready = tensor.on_host() && is_dense(tensor.shape(), tensor.strides());
  Tensor result = ready ? tensor : tensor.to_host();
  if (!device.is_host()) {
    const Tensor host = result;
    result = empty(host.dtype(), host.shape());
    const auto held = data_of(host).hold();
    device.upload(data_of(result).buffer, data_of(host).address(), data_of(host).extent.bytes(),
                  device.own_stream());
    data_of(host).evict_mapping();
  }
  result = with_format(result, tensor.spec().format);
  return tensor.spec().constant ? result.as_constant() : result;
}

Tensor Backend::upload(const Tensor& tensor, const TensorSpec& spec) const {
  if (tensor.dtype() != spec.dtype || tensor.shape() != spec.shape)
    refuse("cannot upload ", tensor.spec(), " as ", spec);
  const Tensor values = tensor.to_host();
  const Tensor staged = laid_out_copy(values, spec);
  const TensorData& from = data_of(staged);
  if (may_overlap_itself(spec.shape, staged.strides()) &&
      std::memcmp(staged.to_host().data(), values.data(), data_of(values).extent.bytes()) != 0) {
    refuse("cannot upload ", spec, " with strides ", spec.strides,
           ": elements that share a place have different values");
  }
  Device& device = *data_->device;
  const Tensor result = allocate_tensor(data_->device, spec);
  const kbay_buffer to = data_of(result).buffer;
  device.upload({to.handle, to.offset + from.extent.begin}, from.address() + from.extent.begin,
                from.extent.bytes(), device.own_stream());
  return spec.constant ? result.as_constant() : result;
}

}  // namespace kbay
