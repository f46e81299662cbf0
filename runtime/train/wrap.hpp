#pragma once

#include "train/partition.hpp"

namespace kbay::detail {

/// Splits the module tree into the partition's units, and assigns each weight to one.
void wrap_modules(const nn::Module& model, const ShardingOptions& options, DType precision,
                  Partition& partition);

}  // namespace kbay::detail
