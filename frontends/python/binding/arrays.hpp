// Passing arrays to and from other libraries, through DLPack.
#pragma once

#include <dlpack/dlpack.h>

#include "binding.hpp"

namespace kbay::python {

/// A backend, with what the binding has found out about it.
class Device {
 public:
  explicit Device(Backend opened);

  /// Waits for the work on a stream of the caller's.
  void wait_for(void* stream) const;

  const Backend backend;
  bool is_host = false;
  DLDevice dlpack{};  ///< of type 0 if DLPack has no name for it
};

using DevicePointer = std::shared_ptr<const Device>;

/// kbay.Array
struct Array {
  Tensor tensor;
  DevicePointer device{};  ///< null on the host
  /// The caller's stream, if the work that writes the array may still be pending there.
  std::optional<void*> stream{};

  void wait() const {
    if (stream) device->wait_for(*stream);
  }
};

/// The arrays of one call, and the stream on which they are ready.
struct Arguments {
  /// Takes no copy of an array that the device can read.
  Arguments(const DevicePointer& device, nb::handle arrays);

  std::vector<Tensor> tensors;
  /// Empty for the backend's own.
  std::optional<void*> stream;
  /// The library that owns that stream, if it can allocate on it.
  const DLPackExchangeAPI* library = nullptr;
  /// Some memory is freed on the backend's own stream, so it must not be in use on another by then.
  bool has_own_memory = false;

 private:
  Tensor import_one(const DevicePointer& device, nb::handle array);
};

/// DLPack's table of C functions for the array's type, or null. It is faster than `__dlpack__`.
const DLPackExchangeAPI* exchange_api_of(nb::handle array);
/// Memory from the library's allocator, on its current stream.
Tensor allocate_in(const DLPackExchangeAPI& library, const Device& device, const TensorSpec& spec);
/// An array of that library which shares the tensor's memory.
nb::object export_to(const DLPackExchangeAPI& library, const Tensor& tensor);

}  // namespace kbay::python
