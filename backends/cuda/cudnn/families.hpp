// The kinds of graph that cuda/cudnn runs.
#pragma once

#include "frontend.hpp"

namespace kbay::cuda::cudnn {

/// Makes `offer` once for each configuration that cuDNN suggests, or declines with its reason.
void offer_configurations(const sdk::Proposal& proposal, const Fusion& fusion,
                          const sdk::Offer& offer);
sdk::Nodes every_node(const sdk::Graph& graph);

void propose_matmul(const sdk::Proposal& proposal);
std::unique_ptr<sdk::Kernel> build_matmul(const kbay_step& step);

void propose_convolution(const sdk::Proposal& proposal);
std::unique_ptr<sdk::Kernel> build_convolution(const kbay_step& step);

bool is_attention(const sdk::Graph& graph);
void propose_attention(const sdk::Proposal& proposal);
std::unique_ptr<sdk::Kernel> build_attention(const kbay_step& step);
std::int64_t count_attention_launches(const kbay_step& step);

bool is_norm(const sdk::Graph& graph);
void propose_norm(const sdk::Proposal& proposal);
std::unique_ptr<sdk::Kernel> build_norm(const kbay_step& step);

}  // namespace kbay::cuda::cudnn
