// Compiles kernel source to a cubin with NVRTC. None of this needs a GPU.
#pragma once

#include <kbay/plugin.h>

#include <codegen/program.hpp>

namespace kbay::cuda {

struct Compiled {
  std::string cubin;
  std::string ptx;  ///< empty unless requested
  std::string log;  ///< includes each kernel's register use and spills
};

/// Compiles `text` after the dialect and common.inc. `architecture` is, for example, "sm_90".
Compiled compile(const std::string& text, const std::string& architecture, bool with_ptx = false);

/// Like `compile`, but uses the on-disk cache in the host's cache folder.
std::string cached_cubin(const codegen::Source& source, const std::string& architecture,
                         const kbay_host& host);

/// The SM versions that NVRTC compiles for, such as 90, in ascending order.
std::vector<int> supported_architectures();

}  // namespace kbay::cuda
