// A lowered step: kernel sources and their launches, independent of the GPU language. Sizes,
// strides, alignment and literals are all kernel arguments, so a new shape needs no recompilation.
#pragma once

#include <kbay/plugin.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace kbay::codegen {

using Index = std::int64_t;

/// Threads per block. Must match kernels/common.inc.
constexpr Index kThreads = 256;

struct Source {
  std::string name;  ///< the kernel's entry point
  std::string text;  ///< compile it after a dialect and common_text()
};

/// An address in one of the step's tensors or in its workspace, or the address of its fault flag.
struct Binding {
  static constexpr int kWorkspace = -1;
  static constexpr int kFault = -2;
  int tensor = kWorkspace;
  Index offset = 0;  ///< bytes

  [[nodiscard]] kbay_buffer in(const kbay_run& run) const {
    if (tensor == kFault) return run.fault;
    const kbay_buffer start = tensor == kWorkspace ? run.workspace : run.buffers[tensor];
    return {start.handle, start.offset + offset};
  }
};

struct Launch {
  Source source;
  Index blocks = 0;  ///< if 0, the kernel is only compiled, for other shapes to use
  std::vector<std::byte> arguments{};  ///< the kernel's first parameter, a struct
  std::vector<Binding> buffers{};      ///< the remaining parameters
  bool is_idle_in_place = false;  ///< a copy that is skipped if its first two buffers are the same
  bool joins_previous = false;    ///< it may run together with the launch before it
};

struct Program {
  std::vector<Launch> launches{};
  Index workspace_bytes = 0;
};

const char* common_text();

constexpr Index divide_up(Index count, Index share) { return (count + share - 1) / share; }

}  // namespace kbay::codegen
