#pragma once

#include <kbay/sdk/engine.hpp>

namespace kbay::cpu {

extern const sdk::Engine kGemm, kIntegerMatmul, kPointwise, kUnscale, kAssemble, kConv,
    kConvGradient, kDepthwise, kWinograd, kPool, kRows, kAttention, kIndex, kRowGradients,
    kAttentionGradient, kScan, kSort, kGroupNorm, kPoolGradient;

}  // namespace kbay::cpu
