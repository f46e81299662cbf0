// Graph analyses for `kbay advise`. Exported only for the `kbay` command.
#pragma once

#include <kbay/backend.hpp>

namespace kbay::detail {

/// The name suffix of the half-precision copy that replaces a constant input.
constexpr std::string_view kLowSuffix = ".low";

/// A graph, with what its calls of `grad` differentiate.
struct AnalyzedGraph {
  Graph graph;
  std::vector<std::pair<Value, Value>> gradients;  ///< each source, with its gradient
};

/// Parses `text` for the given inputs. With `low`, autocast applies to both the forward and the
/// backward pass.
KBAY_API AnalyzedGraph analyze(std::string_view text, const std::vector<Port>& inputs,
                               const std::map<std::string, std::int64_t>& sizes,
                               std::optional<DType> low = {});

/// The names of the inputs that are constant, or sources of a `grad`.
KBAY_API std::vector<std::string> weights_of(const AnalyzedGraph& analyzed);

/// Each output in float64, from inputs in the graph's order.
KBAY_API std::vector<Tensor> exact_outputs(const Graph& graph, std::span<const Tensor> inputs,
                                           const Backend& oracle);

/// The total size of the inputs that the plan reads, its outputs and its workspace.
KBAY_API std::int64_t bytes_in_use(const Plan& plan);

struct TrainingMemory {
  std::int64_t parameters = 0;
  std::int64_t gradients = 0;
  std::int64_t activations = 0;  ///< the workspace of the forward and backward passes
  std::int64_t optimizer_state = 0;
};
/// Returns nullopt if the graph has no `grad`.
KBAY_API std::optional<TrainingMemory> training_memory(const Backend& backend,
                                                       const AnalyzedGraph& analyzed,
                                                       const PlanOptions& options);

}  // namespace kbay::detail
