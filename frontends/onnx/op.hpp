// The table of supported ops.
#pragma once

#include <functional>

#include "program.hpp"

namespace kbay::onnx {

class HostCall;
class Node;

using Values = std::vector<Value>;
using TypedTensors = std::vector<TypedTensor>;

/// The results of a translation. Those that the node does not ask for may be left unset.
struct Results : Values {
  using Values::Values;
  Results(Values values) : Values(std::move(values)) {}
  Results(const Value& only) : Values{only} {}
};

enum Trait : unsigned {
  kAnyInteger = 1,      ///< it also takes the integer types that have no DType
  kReadsNoValues = 2,   ///< only the shapes and types of its inputs matter
  kReadsFirstOnly = 4,  ///< the same, for all inputs but the first
  kRandom = 8,
  kHasWeights = 16,  ///< its second input is a matrix or a filter
  kView = 32,
};

constexpr std::size_t kVariadic = 1 << 20;

struct Op {
  std::string_view name;  ///< with its domain in front, unless that is the default one
  std::size_t most_inputs;
  /// Separated by spaces. A node with any other attribute is refused, because ignoring it could
  /// give a wrong result.
  std::string attributes;
  /// Adds the op to a graph.
  std::function<Results(Node&)> translate;
  unsigned traits = 0;
  /// Replaces `translate` for an op whose result has a size that depends on data.
  TypedTensors (*run_on_host)(HostCall&) = nullptr;
};
using Ops = std::vector<Op>;

/// Null if there is no such op.
const Op* find_op(std::string_view name);

// One family for each file in ops/.
Ops attention_ops();
Ops creation_ops();
Ops host_ops();
Ops indexing_ops();
Ops loop_ops();
Ops matrix_ops();
Ops microsoft_ops();
Ops nbits_ops();
Ops normalization_ops();
Ops pointwise_ops();
Ops quantization_ops();
Ops recurrent_ops();
Ops reduction_ops();
Ops resampling_ops();
Ops shape_ops();
Ops window_ops();

}  // namespace kbay::onnx
