// Softmax, cross-entropy and its gradient on short rows, each of which takes one lane of a vector.
#pragma once

#include <kbay/sdk/engine.hpp>

namespace kbay::cpu {

/// For a node 0 that is a RowOp or a RowGradient. The answer does not depend on the number of rows.
bool is_short_softmax(const sdk::Graph& graph);
std::unique_ptr<sdk::Kernel> build_short_softmax(const kbay_step& step);

}  // namespace kbay::cpu
