// The extension "inspect/1". None of this needs a GPU.
#pragma once

#include <kbay/sdk/engine.hpp>

#include "batching.hpp"

namespace kbay::cuda {

/// Adds a kernel's source, PTX, register use and cubin to the listings.
void list_kernel(const codegen::Source& source, const kbay_step& step,
                 const sdk::Listings& listings);
void list_program(const BatchedProgram& program, const kbay_step& step,
                  const sdk::Listings& listings);

void describe_typical_gpu(std::string_view architecture, kbay_device_info& info);

}  // namespace kbay::cuda
