#pragma once

#include <kbay/sdk/call.hpp>

namespace kbay::reference {

extern const sdk::Engine kPointwise, kMatmul, kReduce, kAssemble, kUnscale, kConvolution, kPooling,
    kRows, kAttention, kAttentionGradient, kIndex, kScan, kSort, kDefined;
inline constexpr const sdk::Engine* kEngines[] = {
    &kPointwise,   &kMatmul,  &kReduce, &kAssemble,  &kUnscale,
    &kConvolution, &kPooling, &kRows,   &kAttention, &kAttentionGradient,
    &kIndex,       &kScan,    &kSort,   &kDefined};

void run_defined(const sdk::Call& call);

}  // namespace kbay::reference
