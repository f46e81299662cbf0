// Generated kernels, loaded on a GPU.
#pragma once

#include <codegen/program.hpp>
#include <kbay/sdk/engine.hpp>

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
  LoadedProgram(codegen::Program program, const kbay_target& target);

  void run(const kbay_run& run) const override;
  [[nodiscard]] std::int64_t workspace_bytes() const override { return program_.workspace_bytes; }

 private:
  codegen::Program program_;
  std::vector<Function> functions_;
};

}  // namespace kbay::cuda
