// Options that control the choice of engines. A "race" is the autotuning of one subgraph, and its
// "entrants" are the candidates. docs/tuning.md is the guide.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace kbay {

/// Describes how one engine runs some ops: a step of a plan, or a candidate for one.
struct StepInfo {
  std::string engine{};
  std::string knobs{};
  std::vector<std::string> ops{};
  int lane = 0;
  bool deterministic = true;
  bool tf32 = false;  ///< it rounds f32 inputs to TF32
  /// Uses Winograd convolution, whose rounding error scales with the largest weight of each filter.
  bool winograd = false;
  bool exact_specials = true;  ///< false if it may mishandle NaN or an infinity
  std::int64_t workspace_bytes = 0;
  bool int8 = false;  ///< it rounds the rows of a quantized product to 8 bits
};

struct RaceEntrant {
  std::vector<StepInfo> steps{};  ///< several if it fuses fewer ops than another candidate
  double seconds = 0;             ///< median time; 0 if it was rejected or was the only candidate
  std::string rejection{};
};

struct Race {
  std::string op{};                     ///< the subgraph's first op, with its dtypes and line
  std::vector<RaceEntrant> entrants{};  ///< the winner first, rejected candidates last
  double progress = 0;                  ///< the fraction of the graph planned before this race
};

struct PlanOptions {
  /// Uses only bitwise reproducible engines, and chooses them without autotuning or its cache.
  bool deterministic = false;
  bool allow_tf32 = false;
  bool fuse = true;  ///< false gives each op a step of its own
  /// Launches a run as one CUDA graph if it has the same addresses as a recent run. The second such
  /// run captures the graph, and during capture CUDA refuses cudaDeviceSynchronize on other
  /// threads.
  bool replay = true;

  /// Engines ("cpu/gemm"), engines with knobs ("cuda/cublaslt:heuristic=1") or whole plugins
  /// ("onednn") to use wherever they apply. It is an error if one ends up running no step.
  std::vector<std::string> engines{};
  /// Engines never to use, named as in `engines`.
  std::vector<std::string> exclude{};
  /// The maximum workspace that a single step may use.
  std::optional<std::int64_t> max_workspace_bytes{};
  /// A filter on candidate steps. It must return true both for the offer and for the built kernel,
  /// whose workspace size may differ. It must not itself autotune a plan.
  std::function<bool(const StepInfo&)> accept{};

  /// Chooses engines by autotuning instead of by cost estimates. Candidates are checked for
  /// correctness and timed, and the winners are cached.
  bool tune = false;
  double race_seconds = 0.25;  ///< the time budget for timing one subgraph's candidates
  /// Called on the planning thread after each subgraph is tuned.
  std::function<void(const Race&)> on_race{};

  /// Allows flushing subnormal inputs and results to zero, which is much faster on the CPU.
  bool flush_subnormals = false;
  /// Uses only engines that propagate NaN and infinities correctly, unless another is named in
  /// `engines`. Always on for a trainer, and for a graph with `grad` or `unscale`.
  bool exact_specials = false;

  /// Graph passes to skip, by their names in docs/passes.md, or "all". No pass runs without `fuse`.
  std::vector<std::string> skip_passes{};
  /// The capacity of a compiled function's LRU cache of plans.
  std::size_t max_cached_plans = 256;
  /// Allows rounding activations to 8 bits before a product with quantized weights.
  bool allow_int8 = false;
};

}  // namespace kbay
