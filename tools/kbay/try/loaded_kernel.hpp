// A compiled kernel in the child process that runs it.
#pragma once

#include "try/compiler.hpp"
#include "try/kernel_graph.hpp"

namespace kbay::cli {

/// One call's tensors and sizes, as machine words.
using Arguments = std::vector<std::intptr_t>;

/// There is one in a process. From its construction, a crash or a hang ends the process with a
/// report that names the source line.
class LoadedKernel {
 public:
  LoadedKernel(const CompiledKernel& compiled, const KernelSource& source, const KernelGraph& graph,
               Backend on);

  /// `tensors` are the inputs, and then the outputs.
  [[nodiscard]] Arguments arguments_for(const std::vector<Tensor>& tensors,
                                        const Sizes& sizes) const;
  /// Calls it `repeats` times, and returns the device's time for them all.
  double run(Arguments arguments, std::int64_t repeats = 1) const;
  /// Keeps the samples that fell in its library, by offset. The others are counted at offset 0.
  [[nodiscard]] Samples samples_of(const std::function<void()>& calls) const;

  const Backend backend;
  const KernelGraph& graph;
  const bool uses_threads;
  double timeout = 0;  ///< seconds for one `run`

 private:
  void* function_ = nullptr;
};

}  // namespace kbay::cli
