#pragma once

#include <kbay/sdk/engine.hpp>

#include "lowering.hpp"

namespace kbay::cuda::cublaslt {

constexpr int kHeuristics = 4;

/// `heuristic` is the index of the algorithm in cuBLASLt's ranking.
std::unique_ptr<sdk::Kernel> make_kernel(const Product& product, const Gemm& gemm, bool tf32,
                                         int heuristic, const kbay_target& target);

}  // namespace kbay::cuda::cublaslt
