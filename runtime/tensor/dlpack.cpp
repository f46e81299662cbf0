#include <dlpack/dlpack.h>

#include <kbay/dlpack.hpp>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "tensor/tensor_data.hpp"

namespace kbay {

using namespace detail;

namespace {

DLDataType to_code(DType dtype) {
  constexpr std::pair<char, DLDataTypeCode> kCodes[] = {
      {'f', kDLFloat}, {'B', kDLBfloat}, {'i', kDLInt}, {'u', kDLUInt}, {'b', kDLBool}};
  const DTypeTraits& traits = traits_of(dtype);
  const auto* entry = std::ranges::find(kCodes, traits.kind, [](auto pair) { return pair.first; });
  return {static_cast<std::uint8_t>(entry->second), static_cast<std::uint8_t>(8 * traits.bytes), 1};
}

DType from_code(const DLDataType& type) {
  for (const DTypeTraits& traits : kDTypes) {
    const DLDataType own = to_code(traits.dtype);
    if (type.code == own.code && type.bits == own.bits && type.lanes == 1) return traits.dtype;
  }
  fail(ErrorCode::unsupported, "from_dlpack: no element type has code ", type.code, ", ", type.bits,
       " bits and ", type.lanes, " lanes");
}

struct Export {
  DLManagedTensorVersioned managed{};
  Tensor tensor;
  Shape shape;
  Strides strides;
};

Tensor import_tensor(DLManagedTensorVersioned* managed, const std::shared_ptr<Device>& device) {
  if (managed == nullptr) refuse("from_dlpack: the tensor is a null pointer");
  std::shared_ptr<void> owner(managed, [](DLManagedTensorVersioned* owned) {
    if (owned->deleter != nullptr) owned->deleter(owned);
  });
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    fail(ErrorCode::unsupported, "from_dlpack: the tensor has DLPack version ",
         managed->version.major, ", and this release reads version ", DLPACK_MAJOR_VERSION);
  }
  const DLTensor& source = managed->dl_tensor;
  const int type = source.device.device_type;
  const bool here =
      device && !device->is_host()
          ? type == device->info().dlpack_type && source.device.device_id == device->info().index
          : type == kDLCPU || type == kDLCUDAHost;
  if (!here) {
    refuse("from_dlpack: the tensor is on DLPack device ", type, ":", source.device.device_id,
           ", which is not ", device ? device->name() : "the host; pass its backend");
  }
  if (source.ndim < 0) refuse("from_dlpack: the rank is negative");
  TensorSpec spec{from_code(source.dtype), Shape(source.shape, source.shape + source.ndim)};
  if (source.strides != nullptr) spec.strides.assign(source.strides, source.strides + source.ndim);
  return make_tensor(device, {source.data, static_cast<std::int64_t>(source.byte_offset)}, spec,
                     std::move(owner), (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0);
}

}  // namespace

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor) {
  const TensorData& data = data_of(tensor);
  DLDevice device{kDLCPU, 0};
  if (data.device) {
    const kbay_device_info& info = data.device->info();
    if (info.dlpack_type == 0)
      fail(ErrorCode::unsupported, "to_dlpack: DLPack has no name for ", data.place());
    device = {static_cast<DLDeviceType>(info.dlpack_type), info.index};
    data.device->synchronize_thread();
  }
  auto* held = new Export{{}, tensor, tensor.shape(), tensor.strides()};
  held->managed = {
      .version = {DLPACK_MAJOR_VERSION, 0},
      .manager_ctx = held,
      .deleter =
          [](DLManagedTensorVersioned* self) { delete static_cast<Export*>(self->manager_ctx); },
      .flags = data.read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
      // Several frameworks ignore byte_offset, so it is added to the pointer if the device has
      // pointers.
      .dl_tensor = {data.has_address() ? const_cast<void*>(tensor.data()) : data.buffer.handle,
                    device, static_cast<std::int32_t>(held->shape.size()), to_code(tensor.dtype()),
                    held->shape.data(), held->strides.data(),
                    data.has_address() ? 0 : static_cast<std::uint64_t>(data.buffer.offset)},
  };
  if (tensor.size() == 0) {  // DLPack requires a null pointer for an empty tensor
    held->managed.dl_tensor.data = nullptr;
    held->managed.dl_tensor.byte_offset = 0;
  }
  return &held->managed;
}

Tensor from_dlpack(DLManagedTensorVersioned* managed) { return import_tensor(managed, nullptr); }

Tensor from_dlpack(DLManagedTensorVersioned* managed, const Backend& backend) {
  return import_tensor(managed, Access::data(backend)->device);
}

}  // namespace kbay
