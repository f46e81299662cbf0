#pragma once

#include <kbay/tensor.hpp>

#include "base/layout.hpp"
#include "loader/backend.hpp"

namespace kbay::detail {

class MappedBytes;
struct DerivedConstant;

/// The prepacked forms and derived values of one constant. They live as long as it does.
struct PackedForms {
  Mutex mutex;
  std::map<std::string, Device::Handle> forms;  ///< by device, plugin, format and layout
  std::map<std::string, std::shared_ptr<DerivedConstant>>
      derived;  ///< derived values whose first source is this constant
};

/// The bytes that a tensor spans. On a device without pointers, each handle is its own address
/// space.
struct MemoryRange {
  std::intptr_t space;
  std::intptr_t begin;
  std::intptr_t end;

  auto operator<=>(const MemoryRange&) const = default;
  [[nodiscard]] bool overlaps(const MemoryRange& other) const {
    return space == other.space && begin < other.end && other.begin < end;
  }
};

struct TensorData {
  TensorSpec spec;
  kbay_buffer buffer{};            ///< the first element
  Extent extent;                   ///< what the tensor spans
  Extent room;                     ///< the bytes that a view of it may span
  std::shared_ptr<Device> device;  ///< null on the host
  std::shared_ptr<void> owner;
  std::shared_ptr<PackedForms> packed;  ///< set for a constant; also serves as its identity
  const MappedBytes* mapping =
      nullptr;  ///< the file mapping that holds the data, kept alive by `owner`
  bool read_only = false;
  bool only_packed = false;  ///< the original data is released; only packed forms remain
  std::uint64_t serial = 0;  ///< positive and unique

  [[nodiscard]] bool has_address() const { return !device || device->has_pointers(); }
  [[nodiscard]] char* address() const { return static_cast<char*>(buffer.handle) + buffer.offset; }
  [[nodiscard]] bool usable_on(const Device& other) const {
    return device ? device.get() == &other : other.is_host();
  }
  [[nodiscard]] MemoryRange range() const {
    const auto handle = reinterpret_cast<std::intptr_t>(buffer.handle);
    const std::intptr_t first = buffer.offset + (has_address() ? handle : 0);
    return {has_address() ? 0 : handle, first + extent.begin, first + extent.end};
  }
  [[nodiscard]] std::string place() const { return device ? device->name() : "the host"; }
  /// Releases the pages of a memory-mapped file. Call it once the values have been copied
  /// elsewhere.
  void evict_mapping() const;
  /// Hold the result while reading a constant through `buffer`. See MappedBytes::hold.
  [[nodiscard]] std::shared_ptr<const void> hold() const;
};

/// Throws if the tensor's values cannot be read.
const TensorData& data_of(const Tensor& tensor);
/// A handle to a constant's packed forms that does not keep the original data alive.
Tensor packed_forms_of(const Tensor& constant);

/// A tensor over existing memory. `device` is null, or a host device, for host memory.
Tensor make_tensor(const std::shared_ptr<Device>& device, kbay_buffer buffer,
                   const TensorSpec& spec, std::shared_ptr<void> owner, bool read_only = false);
Tensor make_mapped_constant(const std::shared_ptr<MappedBytes>& mapping, const TensorSpec& spec);
/// `tensor` as a constant that has these packed forms.
Tensor with_packed_forms(const Tensor& tensor, std::shared_ptr<PackedForms> forms);
/// The same bytes, as blocks of `format`.
Tensor with_format(const Tensor& tensor, BlockFormat format);
/// New memory with the strides of `spec`.
Tensor allocate_tensor(const std::shared_ptr<Device>& device, const TensorSpec& spec);

}  // namespace kbay::detail
