#pragma once

#include <kbay/sdk/engine.hpp>

#include "units/unit.hpp"

namespace kbay::cpu {

/// Multiplies attention's tiles: in f32, or with the knob `bf16_unit=1` on a bf16 matrix unit, for
/// which it rounds both operands.
class TileMultiplier {
 public:
  explicit TileMultiplier(const kbay_step& step);

  /// Makes `offer`, and for bf16 a cheaper one with the knob. The step has products of `rows` by
  /// `depth` elements, and `flops` in all.
  static void offer(const sdk::Proposal& proposal, sdk::Offer offer, double flops, Index rows,
                    Index depth);

  [[nodiscard]] bool rounds() const { return unit_ != nullptr; }
  /// b is f32, with contiguous rows. a may be bf16 only if it `rounds`.
  void operator()(const Product& product, kbay_dtype a_dtype = KBAY_F32) const;

 private:
  const Kernels& kernels_;
  const Bf16Unit* unit_;
  Multiply in_f32_;
};

}  // namespace kbay::cpu
