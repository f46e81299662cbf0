#include "check/guarded_tensor.hpp"

#include <cstring>
#include <utility>

#include "base/access.hpp"
#include "tensor/tensor_data.hpp"

namespace kbay::detail {

/// Calls `copy(offset in the allocation, offset in a dense copy, bytes)` for each contiguous run of
/// elements.
template <class Copy>
void GuardedTensor::for_each_run(Copy copy) const {
  const std::int64_t element = size_of(spec_.dtype);
  std::int64_t run = element;
  std::size_t rank = spec_.shape.size();
  while (rank > 0 && spec_.strides[rank - 1] * element == run) run *= spec_.shape[--rank];
  std::int64_t done = 0;
  const auto walk = [&](const auto& self, std::size_t axis, std::int64_t offset) -> void {
    if (axis == rank) return void(copy(offset, std::exchange(done, done + run), run));
    for (std::int64_t i = 0; i < spec_.shape[axis]; ++i)
      self(self, axis + 1, offset + i * spec_.strides[axis] * element);
  };
  if (extent_.bytes() > 0) walk(walk, 0, first_);
}

GuardedTensor::GuardedTensor(const Backend& backend, const TensorSpec& spec,
                             const GuardOptions& options)
    : backend_(backend),
      spec_(normalized(spec)),
      extent_(extent_of(spec_.dtype, spec_.shape, spec_.strides)) {
  Device& device = *Access::data(backend_)->device;
  std::int64_t bytes = 0;
  if (device.is_host() && options.allocate_on_host) {
    const HostBlock block = options.allocate_on_host(extent_);
    memory_ = block.memory;
    first_ = block.first_element;
    bytes = block.bytes;
  } else {
    // Deliberately misalign a tensor whose spec promises less than the device's preferred
    // alignment.
    first_ = kGuardBytes + round_up(-extent_.begin, kMaxAlignment) +
             (spec.alignment < device.info().alignment ? spec.alignment : 0);
    bytes = first_ + extent_.end + (options.guards_end ? kGuardBytes : 0);
    memory_ = device.allocate(bytes);
  }
  image_ = Tensor::empty(DType::u8, {bytes});
  std::memset(image_.mutable_data(), options.fill, bytes);
  tensor = backend_.wrap(memory_.get(), spec_, first_, memory_);
}

void GuardedTensor::set_elements(const Tensor& dense) {
  for_each_run([&](std::int64_t to, std::int64_t from, std::int64_t count) {
    std::memcpy(data_of(image_).address() + to, static_cast<const char*>(dense.data()) + from,
                count);
  });
  publish();
}

void GuardedTensor::tile(const Tensor& block) {
  const std::int64_t period = data_of(block).extent.bytes();
  for (std::int64_t at = extent_.begin; at < extent_.end; at += period)
    std::memcpy(data_of(image_).address() + first_ + at, block.data(),
                std::min(period, extent_.end - at));
  publish();
}

void GuardedTensor::publish() {
  restore();
  if (spec_.constant) tensor = tensor.as_constant();
}

void GuardedTensor::restore() const {
  const Device& device = *Access::data(backend_)->device;
  device.upload({memory_.get(), 0}, image_.data(), image_.size(), device.own_stream());
}

Tensor GuardedTensor::original() const {
  const TensorData& data = data_of(image_);
  return make_tensor(nullptr, {data.address(), first_}, {spec_.dtype, spec_.shape, spec_.strides},
                     data.owner);
}

std::string GuardedTensor::download() const {
  const Device& device = *Access::data(backend_)->device;
  std::string bytes(image_.size(), '\0');
  device.download(bytes.data(), {memory_.get(), 0}, image_.size(), device.own_stream());
  return bytes;
}

std::string GuardedTensor::element_bytes() const {
  const std::string all = download();
  std::string found(tensor.size() * size_of(spec_.dtype), '\0');
  for_each_run([&](std::int64_t from, std::int64_t to, std::int64_t count) {
    std::memcpy(&found[to], &all[from], count);
  });
  return found;
}

bool GuardedTensor::is_untouched() const {
  return std::memcmp(download().data(), image_.data(), image_.size()) == 0;
}

bool GuardedTensor::guards_intact() const {
  std::string now = download();
  for_each_run([&](std::int64_t at, std::int64_t, std::int64_t count) {
    std::memcpy(&now[at], data_of(image_).address() + at, count);
  });
  return std::memcmp(now.data(), image_.data(), now.size()) == 0;
}

}  // namespace kbay::detail
