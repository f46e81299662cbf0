#pragma once

#include <functional>
#include <string>

namespace kbay::cli {

/// A sampling profiler: repeats `run` on this thread, and disassembles the hot instructions. It
/// needs no support from the plugin, and also finds JIT-compiled code.
std::string disassemble_running(const std::function<void()>& run);

/// SASS from nvdisasm, or "" where that is not on PATH.
std::string disassemble_cubin(const std::string& cubin);

}  // namespace kbay::cli
