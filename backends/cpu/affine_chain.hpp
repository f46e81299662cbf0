#pragma once

#include <optional>

#include "cursor.hpp"

namespace kbay::cpu {

/// A pointwise chain of the form that AffineBlock computes, which then runs as one loop.
class AffineChain {
 public:
  /// `operands` has the tensor of each cursor, and `dtypes` how it is stored. The chain starts from
  /// the first.
  static std::optional<AffineChain> match(const sdk::Graph& graph, const sdk::Nodes& nodes,
                                          const std::vector<int>& operands,
                                          const std::vector<kbay_dtype>& dtypes,
                                          const Kernels& kernels);

  /// Returns false if a row is not contiguous or a limit is NaN.
  bool describe(AffineBlock& block, const Cursor* cursors, Index rows, Index cols) const;
  /// Returns false, having done nothing, in the same cases.
  bool run(const Cursor* cursors, Index rows, Index cols) const;
  /// Whether it can be a Product's epilogue.
  [[nodiscard]] bool is_clamped_sum() const { return clamps_ && !converts_ && factor_ == kAbsent; }

 private:
  class Matcher;
  static constexpr int kAbsent = -1;

  Affine loop_ = nullptr;
  std::vector<kbay_dtype> dtypes_;
  // Indices of cursors.
  int offsets_[2] = {kAbsent, kAbsent};
  int factor_ = kAbsent;
  int terms_[2] = {kAbsent, kAbsent};
  int sum_ = kAbsent;
  int unrounded_ = kAbsent;
  int result_ = kAbsent;
  int low_ = kAbsent;
  int high_ = kAbsent;
  bool is_relu_ = false;
  bool clamps_ = false;
  bool converts_ = false;  // some operand is not f32
};

}  // namespace kbay::cpu
