#pragma once

#include "node.hpp"

namespace kbay::onnx {

/// The convolution that the node's attributes describe, without a bias.
Value convolved(const Node& node, const Value& x, const Value& w);

}  // namespace kbay::onnx
