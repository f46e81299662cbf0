#pragma once

#include <kbay/sdk/engine.hpp>

namespace kbay::cpu {

extern const sdk::Engine kGemm, kIntegerMatmul, kPointwise, kUnscale, kAssemble, kConv,
    kConvGradient, kDepthwise, kWinograd, kPool, kRows, kAttention, kIndex, kRowGradients,
    kAttentionGradient, kScan, kSort, kGroupNorm, kBf16Gemm, kBf16Conv, kRowChain, kPoolGradient,
    kQuantized, kInt8Gemm;

}  // namespace kbay::cpu
