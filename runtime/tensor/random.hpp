// Exported for the `kbay` command alone.
#pragma once

#include <kbay/graph.hpp>
#include <kbay/tensor.hpp>

namespace kbay::detail {

/// Tensor::random for an input: valid indices, or blocks of any bits whose values are near 1.
KBAY_API Tensor random_for(const Port& port, std::uint64_t seed);

}  // namespace kbay::detail
