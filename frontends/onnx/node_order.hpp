#pragma once

#include <functional>
#include <vector>

#include "proto.hpp"

namespace kbay::onnx {

using NodeProtos = std::span<const onnx_NodeProto* const>;

/// For errors: "node 'name' (Op)". A node without a name is called after its first output.
std::string label_of(const onnx_NodeProto* node);

/// Sorts nodes topologically, and throws on a cycle. The file's order is kept, except that work on
/// constants moves down to its first use, so that both end up in the same plan.
std::vector<const onnx_NodeProto*> in_running_order(
    NodeProtos nodes, const std::function<bool(std::string_view)>& is_constant);

}  // namespace kbay::onnx
