// Copies between the host and a GPU. Large copies are staged through pinned memory in chunks, so
// that the host's memcpy of one chunk overlaps with the DMA of another.
#pragma once

#include "gpu.hpp"

namespace kbay::cuda {

void upload(const Gpu& gpu, char* to, const char* from, std::int64_t bytes, cudaStream_t stream);
void download(const Gpu& gpu, char* to, const char* from, std::int64_t bytes, cudaStream_t stream);

}  // namespace kbay::cuda
