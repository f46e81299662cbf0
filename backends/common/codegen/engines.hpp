// Engines that any device with a kernel compiler can offer. Together they run every primitive.
#pragma once

#include <ops/basic.hpp>
#include <ops/knobs.hpp>

#include "program.hpp"

namespace kbay::codegen {

/// With fewer elements a kernel takes little more than its launch, and no knob is offered.
constexpr Index kElementsWorthTuning = 1 << 18;

/// Whether the node is a pointwise op that the generator supports.
bool is_pointwise(const sdk::Graph& graph, int node);
/// A chain of pointwise ops, a reduction, or a chain fused with a final reduction.
void propose_pointwise(const sdk::Proposal& proposal);
Program lower_pointwise(const sdk::Graph& graph, const sdk::Knobs& knobs = {});

/// concat and pad.
void propose_assemble(const sdk::Proposal& proposal);
Program lower_assemble(const sdk::Graph& graph);

/// A fallback matmul for any dtype and strides. It is much slower than a vendor library.
void propose_matmul(const sdk::Proposal& proposal);
Program lower_matmul(const sdk::Graph& graph);

/// Products of a few rows with block-quantized weights, and their dequantization. It needs warp
/// shuffles.
void propose_blocks(const sdk::Proposal& proposal);
Program lower_blocks(const sdk::Graph& graph);

/// mixed_matmul with few rows, where the bandwidth for reading the weights is the limit.
void propose_thin_matmul(const sdk::Proposal& proposal);
Program lower_thin_matmul(const sdk::Graph& graph);

/// cumsum.
void propose_scan(const sdk::Proposal& proposal);
Program lower_scan(const sdk::Graph& graph);

/// argsort.
void propose_sort(const sdk::Proposal& proposal);
Program lower_sort(const sdk::Graph& graph);

/// Softmax, the norms, cross-entropy, their gradients and reductions, along the same axes, with the
/// pointwise ops before, between and after them. It needs warp shuffles.
void propose_rows(const sdk::Proposal& proposal);
Program lower_rows(const sdk::Graph& graph, const sdk::Knobs& knobs);

/// Attention and its gradient, without tensor cores. It needs warp shuffles.
void propose_attention(const sdk::Proposal& proposal);
Program lower_attention(const sdk::Graph& graph);

/// index_select, index_copy and index_add.
void propose_index(const sdk::Proposal& proposal);
Program lower_index(const sdk::Graph& graph);

void propose_pool(const sdk::Proposal& proposal);
Program lower_pool(const sdk::Graph& graph);

/// Fills one of the graph's tensors with the bit pattern `bits`.
Launch lower_fill(const sdk::Graph& graph, int tensor, std::uint64_t bits);

}  // namespace kbay::codegen
