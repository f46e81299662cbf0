// Decompositions of attention and its gradient, one block of queries at a time.
#pragma once

#include "graph/gradient.hpp"

namespace kbay::detail {

Values decompose_attention(const Values& inputs, const Attributes& attributes);
Values decompose_attention_with_lse(const Values& inputs, const Attributes& attributes);
Values decompose_attention_grad(const Values& inputs, const Attributes& attributes);
/// The gradient of the scores, which is also that of an additive mask. `inputs` are those of the
/// forward op.
Value score_gradient(const Value& dy, const Values& inputs, const Attributes& attributes);

}  // namespace kbay::detail
