#include "train/batch_uploader.hpp"

#include "base/access.hpp"
#include "tensor/tensor_data.hpp"

namespace kbay::detail {

BatchUploader::~BatchUploader() {
  try {
    if (!in_flight_.empty()) drain();
  } catch (const Error& error) {
    Access::data(backend_)->device->report_on_release(error);
  }
}

void BatchUploader::drain() {
  const Device& device = *Access::data(backend_)->device;
  device.synchronize(device.own_stream());
  in_flight_.clear();
  bytes_in_flight_ = 0;
}

void BatchUploader::fill(const Tensor& to, const Tensor& values) {
  constexpr std::int64_t kMostBytes = std::int64_t{64} << 20;
  constexpr std::int64_t kHandleBytes = 1024;
  const Device& device = *Access::data(backend_)->device;
  const Tensor& copy = in_flight_.emplace_back(values.to_host(to.dtype()));
  const std::int64_t bytes = data_of(copy).extent.bytes();
  device.start_upload(data_of(to).buffer, copy.data(), bytes, device.own_stream());
  bytes_in_flight_ += bytes + kHandleBytes;
  if (device.is_host() || bytes_in_flight_ > kMostBytes) drain();
}

std::vector<Tensor> BatchUploader::place(const std::vector<Tensor>& batch) {
  std::vector<Tensor> placed = batch;
  places_.resize(batch.size());
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (data_of(batch[i]).usable_on(*Access::data(backend_)->device)) continue;
    Tensor& place = places_[i];
    if (!place || place.dtype() != batch[i].dtype() || place.shape() != batch[i].shape())
      place = backend_.empty(batch[i].dtype(), batch[i].shape());
    fill(place, batch[i]);
    placed[i] = place;
  }
  return placed;
}

}  // namespace kbay::detail
