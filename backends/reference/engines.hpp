#pragma once

#include <kbay/sdk/engine.hpp>

namespace kbay::reference {

extern const sdk::Engine kPointwise, kMatmul, kReduce, kAssemble, kUnscale;
inline constexpr const sdk::Engine* kEngines[] = {&kPointwise, &kMatmul, &kReduce, &kAssemble,
                                                  &kUnscale};

}  // namespace kbay::reference
