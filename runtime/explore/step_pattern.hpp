// Exported only for the `kbay` command.
#pragma once

#include <kbay/backend.hpp>
#include <nlohmann/json.hpp>

namespace kbay::detail {

/// The graph as a plugin sees it in one step: after the passes, with views turned into strides.
/// Throws, with the reason, if no engine could be offered the whole graph at once.
///
/// The result has `nodes` (`op`, `inputs`, `outputs`, and `attributes` as lists of numbers) and
/// `tensors` (`dtype`, `shape`, `strides`, and `argument` or `literal` if it is one). Arguments
/// count the graph's inputs, and then its outputs.
KBAY_API nlohmann::ordered_json step_pattern(const Backend& backend, const Graph& graph);

}  // namespace kbay::detail
