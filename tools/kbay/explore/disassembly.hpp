#pragma once

#include <functional>
#include <string>

namespace kbay::cli {

/// Repeats `run` on this thread, and lists the functions that took its time, JIT-compiled ones too.
std::string disassemble_running(const std::function<void()>& run);

/// SASS from nvdisasm, or "" where that is not installed.
std::string disassemble_cubin(const std::string& cubin, bool with_lines = false);

}  // namespace kbay::cli
