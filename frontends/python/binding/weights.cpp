// Tells when a framework's parameter has changed, so that it has to be packed again.
#include <cstring>

#include "arrays.hpp"

namespace kbay::python {
namespace {

/// A hash of up to 64 cache lines, spread evenly over a host tensor.
std::uint64_t hash_of_sample(const DLTensor& tensor) {
  constexpr std::int64_t kLines = 64;
  constexpr std::int64_t kLineBytes = 64;
  std::int64_t span = 1;
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    if (tensor.shape[axis] == 0) return 0;
    span += (tensor.shape[axis] - 1) * std::max<std::int64_t>(tensor.strides[axis], 0);
  }
  const std::int64_t bytes = span * tensor.dtype.bits / 8;
  const std::int64_t lines = (bytes + kLineBytes - 1) / kLineBytes;
  const std::int64_t taken = std::min(lines, kLines);
  char sample[kLines * kLineBytes];
  std::int64_t length = 0;
  for (std::int64_t i = 0; i < taken; ++i) {
    const std::int64_t start = i * (lines - 1) / std::max<std::int64_t>(taken - 1, 1) * kLineBytes;
    const std::int64_t count = std::min(kLineBytes, bytes - start);
    std::memcpy(sample + length, static_cast<const char*>(tensor.data) + tensor.byte_offset + start,
                count);
    length += count;
  }
  return std::hash<std::string_view>()({sample, static_cast<std::size_t>(length)});
}

/// Its address, its layout and a sample of its values. A write through `.data` in PyTorch changes
/// no version counter, and only the sample shows it.
nb::bytes fingerprint(nb::handle array) {
  const DLPackExchangeAPI* const api = exchange_api_of(array);
  if (api == nullptr)
    throw Error(ErrorCode::unsupported,
                "this needs DLPack's C exchange API, as in PyTorch 2.10 and later");
  DLTensor tensor{};
  if (api->dltensor_from_py_object_no_sync(array.ptr(), &tensor) != 0) throw nb::python_error();
  std::vector<std::uint64_t> words{
      reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset, tensor.dtype.code,
      tensor.dtype.bits, tensor.device.device_type == kDLCPU ? hash_of_sample(tensor) : 0};
  words.insert(words.end(), tensor.shape, tensor.shape + tensor.ndim);
  words.insert(words.end(), tensor.strides, tensor.strides + tensor.ndim);
  return nb::bytes(words.data(), words.size() * sizeof words[0]);
}

}  // namespace

void bind_weights(nb::module_& module) { module.def("fingerprint", fingerprint); }

}  // namespace kbay::python
