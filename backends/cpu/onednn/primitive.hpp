#pragma once

#include <dnnl.hpp>
#include <kbay/sdk/engine.hpp>

namespace kbay::onednn {

extern const sdk::Engine kMatmul, kEltwise, kConvolution;

/// A primitive's description, with the tensor that goes into each of its arguments.
struct Lowered {
  struct Argument {
    int name;
    int tensor;
    dnnl::memory::desc layout;
    /// For weights, the layout that the primitive prefers. Constants are prepacked into it, and
    /// other weights are reordered through the workspace on each run.
    dnnl::memory::desc wanted{};
  };
  sdk::Nodes nodes{0};
  dnnl::primitive_desc description{};
  std::vector<Argument> arguments{};
  std::vector<sdk::Layout> layouts{};
};

/// Throws sdk::Failure or dnnl::error for what oneDNN cannot do.
using Lowering = Lowered (*)(const sdk::Graph&);

const dnnl::engine& cpu_engine();
/// Attributes with a caller-provided scratchpad, so that threads can share a primitive.
dnnl::primitive_attr attributes();
dnnl::memory::data_type type_of(const kbay_tensor& tensor);
dnnl::memory::desc layout_of(const kbay_tensor& tensor);
/// Whether oneDNN uses this instruction set. Like most oneDNN calls, it requests AMX permission.
bool has(dnnl::cpu_isa wanted);
/// The only consumer of the result of `nodes`, if it reads no other node's result. Otherwise -1.
int sole_follower(const sdk::Graph& graph, const sdk::Nodes& nodes);
[[noreturn]] void decline(const char* reason);

void propose(const sdk::Proposal& proposal, void (*require_domain)(const sdk::Graph&),
             Lowering lower, double flops, bool gains_from_bf16_units);
std::unique_ptr<sdk::Kernel> build(const kbay_step& step, Lowering lower);

}  // namespace kbay::onednn
