#pragma once

#include <kbay/backend.hpp>

#include "plan/choice.hpp"

namespace kbay::detail {

/// The choices of a saved plan, by the digest of each neighbourhood's text.
using SavedChoices = std::unordered_map<std::string, Choice>;

/// Reuses the saved choices, if any, wherever they are still valid. The rest is autotuned or chosen
/// by cost estimate, depending on the options.
std::shared_ptr<PlanData> make_plan(const std::shared_ptr<const BackendData>& backend,
                                    const Graph& graph, const PlanOptions& options,
                                    const SavedChoices* saved);

}  // namespace kbay::detail
