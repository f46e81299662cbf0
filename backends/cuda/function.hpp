// Generated kernels, loaded on a GPU.
#pragma once

#include <kbay/sdk/engine.hpp>

#include "batching.hpp"
#include "status.hpp"

namespace kbay::cuda {

class Function {
 public:
  /// Each source is compiled and loaded once per GPU.
  Function(const codegen::Source& source, const kbay_target& target);

  void launch(std::int64_t blocks, void** parameters, kbay_stream stream) const;

 private:
  cudaKernel_t kernel_;
};

class LoadedProgram : public sdk::Kernel {
 public:
  LoadedProgram(BatchedProgram program, const kbay_target& target);
  LoadedProgram(const codegen::Program& program, const kbay_target& target)
      : LoadedProgram(batched({program}), target) {}

  void run(const kbay_run& run) const override;
  [[nodiscard]] std::int64_t workspace_bytes() const override { return program_.workspace_bytes; }

 private:
  BatchedProgram program_;
  std::vector<Function> functions_;
};

}  // namespace kbay::cuda
