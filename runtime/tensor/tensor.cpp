#include <kbay/backend.hpp>

#include "base/access.hpp"
#include "base/file.hpp"
#include "host/memory.hpp"
#include "tensor/tensor_data.hpp"

namespace kbay {

using namespace detail;

namespace {

std::uint64_t new_serial() {
  static std::atomic<std::uint64_t> last{0};
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

const TensorData& described(const Tensor& tensor) {
  if (!tensor) refuse("this Tensor is empty");
  return *Access::data(tensor);
}

/// Fills in the serial number, the extent and the alignment.
Tensor finish(TensorData data) {
  data.serial = new_serial();
  TensorSpec& spec = data.spec;
  data.extent = extent_of(spec.dtype, spec.shape, spec.strides);
  spec.alignment = kMaxAlignment;
  if (data.extent.bytes() > 0) {
    const auto base = data.has_address() ? reinterpret_cast<std::intptr_t>(data.buffer.handle) : 0;
    spec.alignment = alignment_of(base + data.buffer.offset);
    if (data.buffer.handle == nullptr) refuse("the memory for ", spec, " is a null pointer");
    if (spec.alignment < size_of(spec.dtype))
      refuse("the memory for ", spec, " is not aligned to its elements");
  }
  return Access::make<Tensor>(std::make_shared<const TensorData>(std::move(data)));
}

}  // namespace

const TensorData& detail::data_of(const Tensor& tensor) {
  const TensorData& data = described(tensor);
  if (data.only_packed) refuse("pack_constants has left only the packed forms of this ", data.spec);
  return data;
}

Tensor detail::packed_forms_of(const Tensor& constant) {
  TensorData data = described(constant);
  data.serial = new_serial();
  data.only_packed = true;
  data.buffer.handle = nullptr;
  data.extent = {};
  data.owner.reset();
  data.mapping = nullptr;
  return Access::make<Tensor>(std::make_shared<const TensorData>(std::move(data)));
}

Tensor detail::make_tensor(const std::shared_ptr<Device>& device, kbay_buffer buffer,
                           const TensorSpec& spec, std::shared_ptr<void> owner, bool read_only) {
  TensorData data;
  data.spec = normalized(spec);
  data.buffer = buffer;
  data.room = extent_of(spec.dtype, spec.shape, data.spec.strides);
  if (device && !device->is_host()) data.device = device;
  data.owner = std::move(owner);
  if (spec.constant) data.packed = std::make_shared<PackedForms>();
  data.read_only = read_only || spec.constant;
  return finish(std::move(data));
}

Tensor detail::make_mapped_constant(const std::shared_ptr<MappedBytes>& mapping,
                                    const TensorSpec& spec) {
  TensorData data = described(Tensor::wrap(mapping->data(), spec, mapping).as_constant());
  data.mapping = mapping.get();
  return finish(std::move(data));
}

void TensorData::evict_mapping() const {
  if (mapping != nullptr) mapping->evict();
}

std::shared_ptr<const void> TensorData::hold() const {
  return mapping != nullptr ? mapping->hold() : nullptr;
}

Tensor detail::with_packed_forms(const Tensor& tensor, std::shared_ptr<PackedForms> forms) {
  TensorData data = data_of(tensor);
  data.spec.constant = true;
  data.read_only = true;
  data.packed = std::move(forms);
  return finish(std::move(data));
}

Tensor detail::with_format(const Tensor& tensor, BlockFormat format) {
  if (tensor.spec().format == format) return tensor;
  TensorData data = data_of(tensor);
  data.spec.format = format;
  return finish(std::move(data));
}

Tensor detail::allocate_tensor(const std::shared_ptr<Device>& device, const TensorSpec& spec) {
  const TensorSpec layout = normalized({spec.dtype, spec.shape, spec.strides});
  const Extent extent = extent_of(layout.dtype, layout.shape, layout.strides);
  const std::int64_t lead = round_up(-extent.begin, kMaxAlignment);
  const std::int64_t bytes = lead + extent.end;
  std::shared_ptr<void> memory;
  if (device) {
    memory = device->allocate(bytes);
  } else if (void* plain = allocate_host(bytes)) {
    memory.reset(plain, [bytes](void* owned) { release_host(owned, bytes); });
  } else {
    fail(ErrorCode::out_of_memory, "cannot allocate ", describe_bytes(bytes), " for ", spec,
         ": out of memory");
  }
  const kbay_buffer buffer{memory.get(), lead};
  return make_tensor(device, buffer, layout, std::move(memory));
}

Tensor Tensor::empty(DType dtype, const Shape& shape) {
  return allocate_tensor(nullptr, {dtype, shape});
}

Tensor Tensor::empty_for(DType dtype, const Shape& shape, std::size_t count) {
  validate_shape(shape);
  if (element_count(shape) != static_cast<std::int64_t>(count)) {
    refuse("shape ", shape, " has ", element_count(shape), " elements, but ", count,
           " values were given");
  }
  return empty(dtype, shape);
}

Tensor Tensor::wrap(void* first, const TensorSpec& spec, std::shared_ptr<void> owner) {
  return make_tensor(nullptr, {first, 0}, spec, std::move(owner));
}

Tensor Tensor::wrap(const void* first, const TensorSpec& spec, std::shared_ptr<void> owner) {
  return make_tensor(nullptr, {const_cast<void*>(first), 0}, spec, std::move(owner), true);
}

const TensorSpec& Tensor::spec() const { return described(*this).spec; }
std::int64_t Tensor::size() const { return element_count(shape()); }
bool Tensor::on_host() const { return !described(*this).device; }

const void* Tensor::data() const {
  const TensorData& data = data_of(*this);
  if (!data.has_address())
    fail(ErrorCode::unsupported, "memory on ", data.place(), " has no address");
  if (data.mapping != nullptr) data.mapping->hold_forever();
  return data.address();
}

void* Tensor::mutable_data() const {
  if (data_of(*this).read_only) refuse("this ", spec(), " tensor is read-only");
  return const_cast<void*>(data());
}

Tensor Tensor::view(const Shape& shape, const Strides& strides, std::int64_t offset) const {
  TensorData data = data_of(*this);
  data.spec = normalized({dtype(), shape, strides, 0, data.spec.constant});
  const Extent extent = extent_of(dtype(), shape, data.spec.strides);
  if (extent.bytes() == 0) return finish(std::move(data));

  const std::int64_t element = size_of(dtype());
  if (offset < (data.room.begin - extent.begin) / element ||
      offset > (data.room.end - extent.end) / element) {
    refuse("a view of shape ", shape, " with strides ", data.spec.strides, " at offset ", offset,
           " does not fit in memory of ", data.room.bytes() / element, " elements");
  }
  const std::int64_t shift = offset * element;
  data.buffer.offset += shift;
  data.room = {data.room.begin - shift, data.room.end - shift};
  return finish(std::move(data));
}

Tensor Tensor::as_constant() const {
  return with_packed_forms(*this, std::make_shared<PackedForms>());
}

Tensor Backend::empty(DType dtype, const Shape& shape) const {
  return allocate_tensor(data_->device, {dtype, shape});
}

Tensor Backend::wrap(void* handle, const TensorSpec& spec, std::int64_t byte_offset,
                     std::shared_ptr<void> owner) const {
  return make_tensor(data_->device, {handle, byte_offset}, spec, std::move(owner));
}

}  // namespace kbay
