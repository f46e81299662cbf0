// fold_constants: moves subgraphs that depend only on constant inputs out of the graph, to be
// computed once.
#include <algorithm>

#include "base/access.hpp"
#include "base/layout.hpp"
#include "graph/passes/rewriter.hpp"

namespace kbay::detail {
namespace {

// A result is stored only if it is small, or at most twice the size of its sources, as after a cast
// from f16 or bf16.
constexpr double kMostGrowth = 2;
constexpr double kSmallBytes = 4096;
constexpr int kMostRecipeNodes = 256;  // keeps the pass linear

struct Constness {
  bool is_constant = false;
  bool has_source = false;  ///< depends on a constant input, which can own the stored result
  double source_bytes = 0;  ///< the bytes of source data that it represents
  int nodes = 0;            ///< an upper bound on the number of nodes in its recipe
};

double bytes_in(const Type& type) {
  return static_cast<double>(element_count(type.shape)) * static_cast<double>(size_of(type.dtype));
}

std::vector<Constness> find_constants(const GraphData& graph, const std::vector<bool>& live) {
  std::vector<Constness> found(graph.values.size());
  for (const auto& [port, value] : graph.inputs) {
    if (port.spec.constant) found[value] = {true, true, bytes_in(graph.values[value].type)};
  }
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    // `iota` usually depends on a varying size, so folding it would store a result for each size.
    if (!live[id] || node.op->is_collective || node.op->kind == OpKind::overwrite ||
        node.op->name == "iota" || node.outputs.size() > 1)
      continue;
    Constness result{.is_constant = true, .nodes = 1};
    for (const ValueId input : node.inputs) {
      result.is_constant = result.is_constant && found[input].is_constant;
      if (!result.is_constant) break;
      result.has_source = result.has_source || found[input].has_source;
      result.source_bytes += found[input].source_bytes;
      result.nodes = std::min(result.nodes + found[input].nodes, kMostRecipeNodes + 1);
    }
    result.source_bytes =
        std::min(result.source_bytes, bytes_in(graph.values[node.outputs[0]].type));
    if (result.is_constant && result.nodes <= kMostRecipeNodes) found[node.outputs[0]] = result;
  }
  return found;
}

/// The constant values that a run reads and that are worth storing. A value that is only a graph
/// output is not, since every run has to write it anyway.
std::vector<ValueId> values_to_store(const GraphData& graph) {
  const std::vector<bool> live = graph.live_nodes();
  const std::vector<Constness> constness = find_constants(graph, live);
  std::vector<bool> is_read(graph.values.size());
  std::vector<ValueId> stored;
  for (std::size_t id = graph.nodes.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    const ValueId result = node.outputs[0];
    const Constness& own = constness[result];
    if (!live[id] || (own.is_constant && !is_read[result])) continue;
    if (own.has_source && node.op->computes() &&
        bytes_in(graph.values[result].type) <=
            std::max(kMostGrowth * own.source_bytes, kSmallBytes)) {
      stored.push_back(result);
    } else {
      for (const ValueId input : node.inputs) is_read[input] = true;
    }
  }
  std::ranges::reverse(stored);
  return stored;
}

// The recipe's inputs assume no alignment, so that all plans can share one result.
FoldedConstant recipe_for(const GraphData& graph, ValueId result) {
  FoldedConstant folded;
  const std::shared_ptr<GraphData>& recipe = Access::data(folded.recipe);
  std::unordered_map<ValueId, ValueId> copies;
  for (const NodeId id : graph.ancestors({result}, [](ValueId) { return true; })) {
    Node node = graph.nodes[id];
    for (ValueId& input : node.inputs) {
      if (!copies.contains(input)) {
        const TensorSpec& spec =
            graph.inputs[folded.sources.emplace_back(graph.values[input].input)].port.spec;
        copies[input] = Access::id(
            folded.recipe.input(cat("x", folded.sources.size()),
                                {spec.dtype, spec.shape, spec.strides, size_of(spec.dtype)}));
      }
      input = copies[input];
    }
    const ValueId original = std::exchange(node.outputs, {})[0];
    copies[original] = recipe->add(std::move(node), {graph.values[original].type}).outputs[0];
  }
  folded.recipe.output("y", Access::value(recipe, copies[result]));
  return folded;
}

}  // namespace

int fold_constants(Rewriter& rewriter) {
  GraphData& graph = rewriter.graph;
  const std::vector<ValueId> stored = values_to_store(graph);
  for (const ValueId id : stored) rewriter.result.folded.push_back(recipe_for(graph, id));
  for (const ValueId id : stored) {
    ValueData& value = graph.values[id];
    const Port port{
        cat("folded ", graph.nodes[value.producer].op->name),
        normalized({.dtype = value.type.dtype, .shape = value.type.shape, .constant = true})};
    value.producer = kNone;
    value.input = static_cast<int>(graph.inputs.size());
    graph.inputs.push_back({port, id});
  }
  return static_cast<int>(stored.size());
}

}  // namespace kbay::detail
