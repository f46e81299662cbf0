// share_tables: a tied embedding, which is both looked up and multiplied, is not packed. The lookup
// keeps the original in memory, and with few rows a matmul reads that as fast as a packed copy.
#include "base/layout.hpp"
#include "graph/passes/rewriter.hpp"

namespace kbay::detail {

int share_tables(Rewriter& rewriter) {
  constexpr std::int64_t kMostRows = 16;
  GraphData& graph = rewriter.graph;
  std::vector<bool> is_table(graph.inputs.size());
  std::vector<std::int64_t> most_rows(graph.inputs.size());
  for (const Node& node : graph.nodes) {
    const bool looks_up = node.op->name == "index_select";
    if (!looks_up && node.op->name != "matmul" && node.op->name != "mixed_matmul") continue;
    const int input = graph.input_behind(node.inputs[looks_up ? 0 : 1]);
    if (input == kNone || !graph.inputs[input].port.spec.constant) continue;
    if (looks_up) {
      is_table[input] = true;
    } else {
      const Shape& result = graph.values[node.outputs[0]].type.shape;
      most_rows[input] =
          std::max(most_rows[input], element_count({result.begin(), result.end() - 1}));
    }
  }
  for (std::size_t input = 0; input < is_table.size(); ++input) {
    if (is_table[input] && most_rows[input] > 0 && most_rows[input] <= kMostRows)
      graph.never_packed.push_back(static_cast<int>(input));
  }
  return static_cast<int>(graph.never_packed.size());
}

}  // namespace kbay::detail
