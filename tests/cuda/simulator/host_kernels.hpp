// Kernel text, compiled for the host under ASan and UBSan.
#pragma once

#include <string>

#include "shim.hpp"

namespace simulator {

constexpr std::string_view kEndOfPrelude = "// The kernel's own text follows.\n";

struct HostKernel {
  std::string prelude;
  std::string text;
  const SimulatedKernel* compiled = nullptr;
};

/// Also writes the source to $KBAY_SIMULATOR_FOLDER/kernels, for the NVRTC test.
HostKernel& add_kernel(const std::string& cubin);
/// Compiles all kernels that have been added so far.
void compile_kernels();

}  // namespace simulator
