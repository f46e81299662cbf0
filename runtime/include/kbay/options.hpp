// How engines are chosen. docs/tuning.md is the guide.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace kbay {

/// One engine's way to run some ops: a step of a plan, or an offer to be one.
struct StepInfo {
  std::string engine{};
  std::string knobs{};
  std::vector<std::string> ops{};
  int lane = 0;
  bool deterministic = true;
  bool tf32 = false;      ///< it rounds f32 inputs to TF32
  bool winograd = false;  ///< it rounds as if every tap of a filter were as large as its largest
  bool exact_specials = true;  ///< false if it may mishandle NaN or an infinity
  std::int64_t workspace_bytes = 0;
};

struct RaceEntrant {
  std::vector<StepInfo> steps{};  ///< several if it fuses less than a rival
  double seconds = 0;             ///< the median run; 0 if it was rejected, or had no rival
  std::string rejection{};
};

struct Race {
  std::string op{};                     ///< the first of those at stake, with its types and line
  std::vector<RaceEntrant> entrants{};  ///< the winner first, and the rejected last
  double progress = 0;                  ///< the share of the graph that was planned before it
};

struct PlanOptions {
  /// Only engines that give the same bits in every run, chosen without races or the cache.
  bool deterministic = false;
  bool allow_tf32 = false;
  bool fuse = true;  ///< false gives each op a step of its own
  /// Lets a run with the same addresses as a recent one be launched whole, as a CUDA graph. The
  /// second such run records, and CUDA meanwhile refuses cudaDeviceSynchronize on other threads.
  bool replay = true;

  /// Engines ("cpu/gemm"), engines with knobs ("cuda/cublaslt:heuristic=1") or whole plugins
  /// ("onednn") to use wherever they make an offer. One that serves no step is an error.
  std::vector<std::string> engines{};
  /// Those never to use, named in the same way.
  std::vector<std::string> exclude{};
  /// The most scratch memory that one step's engine may take.
  std::optional<std::int64_t> max_workspace_bytes{};
  /// An offer is used only if this returns true for it, both as offered and with the workspace
  /// that it takes once it is built. It must not tune a plan itself.
  std::function<bool(const StepInfo&)> accept{};

  /// Chooses by checked races, whose winners are cached, and not by estimates.
  bool tune = false;
  double race_seconds = 0.25;  ///< the budget for timing one race
  /// Called after each race, on the thread that plans.
  std::function<void(const Race&)> on_race{};

  /// Lets subnormal inputs and results count as zero, which the CPU computes far faster.
  bool flush_subnormals = false;
  /// Only engines that keep NaN and the infinities, unless another is named in `engines`. It always
  /// holds for a trainer, and for a graph with `grad` or `unscale`.
  bool exact_specials = false;

  /// Graph passes not to run, by their names in docs/passes.md, or "all". None runs without `fuse`.
  std::vector<std::string> skip_passes{};
  /// The most plans that a compiled function keeps. The least recently used goes first.
  std::size_t max_cached_plans = 256;
};

}  // namespace kbay
