#include "plan/faults.hpp"

#include <algorithm>

namespace kbay::detail {

std::string describe_index_range(const PlanData& plan, const Step& step) {
  const Node& node = step.region.nodes[0];
  if (node.op->indices == nullptr || node.marks.has_checked_indices) return "";
  const std::optional<IndexInput> taken =
      node.op->indices(step.region.input_shapes(node), node.attributes);
  if (!taken) return "";
  const std::string_view written = node.marks.written_as;
  const StorageId storage = step.operands[node.inputs[taken->input]].storage;
  return cat("\n  ", written.empty() || written == node.op->name ? "" : cat(written, ", as "),
             step.region.describe(0), " takes 0 to ", taken->limit - 1,
             storage < std::ssize(plan.inputs)
                 ? cat(", from the input ", quote(plan.inputs[storage].name))
                 : "");
}

std::string describe_index_ranges(const PlanData& plan) {
  constexpr std::size_t kMostShown = 4;
  std::vector<std::string> lines;
  for (const Step& step : plan.steps) {
    std::string line = lines.size() < kMostShown ? describe_index_range(plan, step) : "";
    if (!line.empty() && std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
  }
  return join(lines, "");
}

}  // namespace kbay::detail
