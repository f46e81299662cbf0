// What a step is lowered to: kernels as text, and their launches. Nothing here knows a GPU
// language. Sizes, strides, alignment and literals are all arguments, so a new shape needs no new
// kernel.
#pragma once

#include <kbay/plugin.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace kbay::codegen {

using Index = std::int64_t;

/// In every block, as in kernels/common.inc.
constexpr Index kThreads = 256;

struct Source {
  std::string name;  ///< of the kernel
  std::string text;  ///< to follow a dialect and common_text()
};

/// A place in one of the step's tensors, in its workspace, or its fault word.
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
  Index blocks = 0;  ///< with none, the kernel is only made ready for other shapes
  std::vector<std::byte> arguments{};  ///< the first parameter, a struct
  std::vector<Binding> buffers{};      ///< the others
  bool is_idle_in_place = false;       ///< it copies its first buffer to its second
};

struct Program {
  std::vector<Launch> launches{};
  Index workspace_bytes = 0;
};

const char* common_text();

constexpr Index divide_up(Index count, Index share) { return (count + share - 1) / share; }

}  // namespace kbay::codegen
