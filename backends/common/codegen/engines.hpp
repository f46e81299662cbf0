// Engines that any device with a kernel compiler can offer. Together they run every primitive.
#pragma once

#include <ops/basic.hpp>

#include "program.hpp"

namespace kbay::codegen {

/// Whether there is a formula for the node.
bool is_pointwise(const sdk::Graph& graph, int node);
/// A chain of pointwise ops, a reduction, or the one closed by the other.
void propose_pointwise(const sdk::Proposal& proposal);
Program lower_pointwise(const sdk::Graph& graph);

/// concat and pad.
void propose_assemble(const sdk::Proposal& proposal);
Program lower_assemble(const sdk::Graph& graph);

/// Any type and any strides, far below the speed of a vendor's library.
void propose_matmul(const sdk::Proposal& proposal);
Program lower_matmul(const sdk::Graph& graph);

/// mixed_matmul with few rows, which is bound by reading the weights.
void propose_thin_matmul(const sdk::Proposal& proposal);
Program lower_thin_matmul(const sdk::Graph& graph);

/// cumsum.
void propose_scan(const sdk::Proposal& proposal);
Program lower_scan(const sdk::Graph& graph);

/// argsort.
void propose_sort(const sdk::Proposal& proposal);
Program lower_sort(const sdk::Graph& graph);

/// Softmax, the norms and cross-entropy, and the gradients of the last two.
void propose_rows(const sdk::Proposal& proposal);
Program lower_rows(const sdk::Graph& graph);

/// index_select, index_copy and index_add.
void propose_index(const sdk::Proposal& proposal);
Program lower_index(const sdk::Graph& graph);

void propose_pool(const sdk::Proposal& proposal);
Program lower_pool(const sdk::Graph& graph);

/// Sets every element of one of the graph's tensors.
Launch lower_fill(const sdk::Graph& graph, int tensor, std::uint64_t bits);

}  // namespace kbay::codegen
