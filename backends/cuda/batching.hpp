// Runs independent launches of one kernel as a single launch.
#pragma once

#include <codegen/program.hpp>
#include <functional>
#include <kbay/sdk/graph.hpp>

namespace kbay::cuda {

/// The most bytes of parameters that a kernel can have, since CUDA 12.1.
constexpr std::size_t kMostParameterBytes = 32764;

/// One launch on the GPU.
struct Batch {
  std::vector<codegen::Launch> members;
  /// The members that its kernel has room for; or 0 if it has one, whose own kernel runs.
  std::size_t capacity = 0;

  /// The kernel. Its only parameter is the struct Batch of kernels/batch.inc.
  [[nodiscard]] codegen::Source source() const;
  /// Writes that struct for one run, and returns the number of blocks.
  codegen::Index write_parameter(const kbay_run& run, std::byte* parameter) const;
};

struct BatchedProgram {
  std::vector<Batch> batches{};
  codegen::Index workspace_bytes = 0;

  /// The launches of one run, in which the tensors are at `places`.
  [[nodiscard]] std::int64_t count_launches(const kbay_buffer* places) const;
};

/// Whether the launch has nothing to do in this run.
bool is_idle(const codegen::Launch& launch, const kbay_run& run);

/// For programs that are independent of each other.
BatchedProgram batched(std::vector<codegen::Program> programs);
/// Lowers each connected part of a step (see KBAY_NOTE_BATCHES).
std::vector<codegen::Program> lower_each(
    const sdk::Graph& graph, const std::function<codegen::Program(const sdk::Graph&)>& lower);

}  // namespace kbay::cuda
