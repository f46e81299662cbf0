#pragma once

#include <kbay/kbay.hpp>

#include "conform/guard_pages.hpp"

namespace kbay::conform {

/// Where the tensors of one run lie, and what is around them.
struct Surroundings {
  Backend backend;
  /// On the host it touches a guard page. On a device under a sanitizer it ends the allocation.
  Edge edge = Edge::end;
  char fill = '\xff';  ///< NaN in every floating type
  bool sanitized = false;
};

/// A tensor inside filled memory, which shows a stray write. Without contents it is filled too.
class Guarded {
 public:
  /// `spec` has its strides and its alignment.
  Guarded(const Surroundings& around, const std::string& name, const TensorSpec& spec,
          const Tensor& contents = {});

  /// Their bytes, in row-major order.
  [[nodiscard]] std::string elements() const { return gather(all_bytes()); }
  [[nodiscard]] bool untouched() const { return all_bytes() == before_; }
  [[nodiscard]] bool guards_intact() const;

  Tensor tensor;

 private:
  [[nodiscard]] std::string all_bytes() const;
  [[nodiscard]] std::string gather(const std::string& all) const;
  template <class Copy>
  void for_each_run(Copy copy) const;

  TensorSpec spec_;
  std::int64_t first_ = 0;  // the first element's offset, in bytes
  Tensor whole_;
  std::string before_;
};

std::vector<Tensor> tensors_of(const std::vector<Guarded>& guarded);

}  // namespace kbay::conform
