// Lowers a pointwise chain over a loop nest to kernel launches.
#pragma once

#include <span>

#include "chain.hpp"

namespace kbay::codegen {

/// The vectors that a thread of a pointwise kernel takes, unless the knob `slots` says otherwise.
constexpr Index kUsualSlots = 2;

/// `loops` have a stride for each of the chain's operands.
Launch lower_map(const Chain& chain, const Loops& loops, Index slots_wanted = kUsualSlots);
/// For simplified loops. Returns nullopt unless some input is contiguous along another axis than
/// the result.
std::optional<Launch> lower_transposition(const Chain& chain, const Loops& loops);

/// A strided copy. `from` has the shape and the strides of `source`.
Launch lower_copy(const kbay_tensor& source, const Operand& from, const Operand& to,
                  std::span<const Index> to_strides);

struct Reduction {
  std::string_view op;  ///< sum, mean, max, min, all or any
  int value = 0;        ///< the number of the chain's value to reduce
  Operand result;
};

/// `loops` have a stride for each of the chain's operands, and then one for the result.
Program lower_reduction(Chain chain, const Loops& loops, const Reduction& reduction);

}  // namespace kbay::codegen
