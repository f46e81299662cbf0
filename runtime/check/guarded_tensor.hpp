// A tensor surrounded by guard bytes, which reveal out-of-bounds writes. Autotuning and `kbay
// conform` run engines on these. Exported only for the `kbay` command.
#pragma once

#include <kbay/backend.hpp>

#include "base/layout.hpp"

namespace kbay::detail {

constexpr std::int64_t kGuardBytes = 4096;
constexpr char kPoison = '\xff';  // NaN in every floating-point dtype

/// Host memory with room for a tensor somewhere inside it.
struct HostBlock {
  std::shared_ptr<void> memory;
  std::int64_t bytes;
  std::int64_t first_element;  ///< its offset, in bytes
};

struct GuardOptions {
  char fill = kPoison;
  /// If false, the allocation ends with the tensor, so that a sanitizer sees a read past the end.
  bool guards_end = true;
  /// If set, it provides the memory on backends that run on the host.
  std::function<HostBlock(const Extent&)> allocate_on_host{};
};

class KBAY_API GuardedTensor {
 public:
  /// The device memory is not initialized until `restore`, `set_elements` or `tile` is called.
  GuardedTensor(const Backend& backend, const TensorSpec& spec, const GuardOptions& options = {});

  /// This and `tile` replace `tensor` with a new handle, so that a constant is prepacked again.
  void set_elements(const Tensor& dense);
  /// Fills the tensor's whole extent by repeating the bytes of `block`.
  void tile(const Tensor& block);
  /// Writes the initial elements and the guard bytes to the device.
  void restore() const;

  /// The initial elements, on the host.
  [[nodiscard]] Tensor original() const;
  /// The bytes of the current elements, in row-major order.
  [[nodiscard]] std::string element_bytes() const;
  [[nodiscard]] bool is_untouched() const;
  /// Whether all bytes outside the tensor's elements are unchanged.
  [[nodiscard]] bool guards_intact() const;

  Tensor tensor;

 private:
  [[nodiscard]] std::string download() const;
  void publish();
  template <class Copy>
  void for_each_run(Copy copy) const;

  Backend backend_;
  TensorSpec spec_;
  Extent extent_;
  std::int64_t first_ = 0;  // the first element's offset, in bytes
  std::shared_ptr<void> memory_;
  Tensor image_;  // the initial bytes of all of memory_
};

}  // namespace kbay::detail
