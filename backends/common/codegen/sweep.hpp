// A chain, run over a loop nest.
#pragma once

#include <span>

#include "chain.hpp"

namespace kbay::codegen {

/// `loops` have a stride for each of the chain's operands.
Launch lower_map(const Chain& chain, const Loops& loops);

/// From a tensor with the shape and the strides of `source`.
Launch lower_copy(const kbay_tensor& source, const Operand& from, const Operand& to,
                  std::span<const Index> to_strides);

struct Reduction {
  std::string_view op;  ///< sum, mean, max, min, all or any
  int value = 0;        ///< of the chain
  Operand result;
};

/// `loops` have one more stride, the result's.
Program lower_reduction(Chain chain, const Loops& loops, const Reduction& reduction);

}  // namespace kbay::codegen
