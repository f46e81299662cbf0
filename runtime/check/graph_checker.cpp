#include "check/graph_checker.hpp"

#include "base/access.hpp"
#include "check/compare.hpp"

namespace kbay::detail {

GraphChecker::GraphChecker(const Graph& handle, std::span<const Tensor> inputs,
                           const Backend& oracle) {
  const GraphData& graph = *Access::data(handle);
  const std::vector<bool> live = graph.live_nodes();
  std::vector<Expected> values(graph.values.size());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    values[graph.inputs[i].value] = Expected::exactly(inputs[i]);
  int computing_ops = 0;
  for (std::size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    const Node& node = graph.nodes[id];
    computing_ops += node.op->kind == OpKind::view || node.op->kind == OpKind::literal ? 0 : 1;
    std::vector<Expected> operands;
    for (const ValueId input : node.inputs) operands.push_back(values[input]);
    std::vector<DType> types;
    for (const ValueId output : node.outputs) types.push_back(graph.values[output].type.dtype);
    std::vector<Expected> results = Oracle(oracle).evaluate_with_bounds(node, operands, types);
    for (std::size_t i = 0; i < results.size(); ++i)
      values[node.outputs[i]] = std::move(results[i]);
  }
  is_one_op_ = computing_ops == 1;
  for (const GraphPort& output : graph.outputs)
    outputs_.push_back(std::make_shared<Expected>(values[output.value]));
}

Comparison GraphChecker::judge(std::size_t output, const Tensor& result) const {
  return compare(result, *outputs_.at(output), is_one_op_);
}

}  // namespace kbay::detail
