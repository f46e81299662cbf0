#include <map>
#include <set>

#include "engines.hpp"
#include "formulas.hpp"
#include "lower_chain.hpp"
#include "padding.hpp"

namespace kbay::codegen {
namespace {

/// The number of tensors that a kernel fusing `nodes` would load or store.
std::size_t operand_count(const sdk::Graph& graph, const sdk::Nodes& nodes) {
  std::set<int> operands;
  for (const int node : nodes) {
    for (const int id : sdk::inputs(graph.node(node))) {
      if (graph.tensor(id).producer < 0 && graph.tensor(id).literal == nullptr) operands.insert(id);
    }
    for (const int id : sdk::outputs(graph.node(node))) {
      if (sdk::leaves(graph, nodes, id)) operands.insert(id);
    }
  }
  return operands.size();
}

/// Whether the node reduces many dense rows that do not start at multiples of 16 bytes.
bool reduces_misaligned_rows(const sdk::Graph& graph, int node) {
  const kbay_tensor& x = graph.input(node);
  return x.rank > 1 && sdk::attribute(graph.node(node), "axes")[0] == x.rank - 1 &&
         x.strides[x.rank - 1] == 1 && x.strides[x.rank - 2] * sdk::size_of(x.dtype) % 16 != 0;
}

/// Translates a step's pointwise nodes to a Chain, and to the loops over their common shape.
class Translation {
 public:
  explicit Translation(const sdk::Graph& graph) : graph_(graph) {
    for (const Index size : sdk::shape(graph.input(0))) loops.push_back({size});
  }

  int value(int id) {
    if (const auto known = values_.find(id); known != values_.end()) return known->second;
    const kbay_tensor& tensor = graph_.tensor(id);
    if (tensor.literal == nullptr) return values_[id] = chain.read(operand(id));
    return values_[id] = chain.literal(tensor.dtype, literal_bits(tensor));
  }

  void add_node(int node) {
    const int id = graph_.node(node).outputs[0];
    const int result = values_[id] = compute(node);
    if (sdk::escapes(graph_.tensor(id))) chain.write(result, operand(id));
  }

  Chain chain;
  Loops loops;

 private:
  int compute(int node) {
    const auto ids = sdk::inputs(graph_.node(node));
    const kbay_dtype dtype = graph_.output(node).dtype;
    if (const int exponent = small_exponent(graph_, node); exponent > 0) {
      const int base = value(ids[0]);
      const int square = chain.apply("mul", dtype, {base, base});
      return exponent == 2 ? square : chain.apply("mul", dtype, {square, base});
    }
    std::vector<int> inputs;
    for (const int id : ids) inputs.push_back(value(id));
    return chain.apply(graph_.op(node), dtype, inputs);
  }

  Operand operand(int id) {
    const kbay_tensor& tensor = graph_.tensor(id);
    for (int axis = 0; axis < tensor.rank; ++axis)
      loops[axis].strides.push_back(tensor.strides[axis]);
    return {{id}, tensor.dtype, tensor.alignment};
  }

  const sdk::Graph& graph_;
  std::map<int, int> values_;
};

}  // namespace

bool is_pointwise(const sdk::Graph& graph, int node) {
  if (graph.matches(node, {"cast"}, {"dtype"})) return true;
  const int last = graph.node(node).input_count - 1;
  return last >= 0 && graph.understands(node, {}) &&
         !formula(graph.op(node), graph.input(node, last).dtype, {"x"}).empty();
}

void propose_pointwise(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  const auto offer = [&](const sdk::Nodes& nodes) {
    const bool reduces = sdk::is_reduction(graph, nodes.back());
    sdk::Offer made{.nodes = nodes,
                    .seconds = sdk::estimate_seconds(graph, nodes, 0, *proposal.target.device),
                    .notes = KBAY_NOTE_IN_PLACE | KBAY_NOTE_CAPTURABLE | KBAY_NOTE_BATCHES,
                    .layouts = padded_like_inputs(graph, nodes)};
    if (reduces && reduces_misaligned_rows(graph, nodes.back())) made.seconds *= 1.5;
    proposal.offer(made);
    if (reduces || !proposal.wants_every_offer() ||
        sdk::element_count(graph.output(0)) < kElementsWorthTuning)
      return;
    for (const Index slots : {kUsualSlots / 2, kUsualSlots * 2}) {
      made.knobs = "slots=" + std::to_string(slots);
      proposal.offer(made);
    }
  };
  if (sdk::is_reduction(graph, 0)) return offer({0});
  if (!is_pointwise(graph, 0)) return proposal.decline("it runs pointwise ops and reductions");

  sdk::Nodes chain = sdk::fusable_nodes(graph, [&](int node) { return is_pointwise(graph, node); });
  while (operand_count(graph, chain) > Chain::kMaxOperands) {
    chain = sdk::fusable_nodes(
        graph, [&](int node) { return node < chain.back() && sdk::holds(chain, node); });
  }
  offer(chain);
  const sdk::Nodes closed = sdk::with_final_reduction(graph, chain);
  if (!closed.empty() && operand_count(graph, closed) <= Chain::kMaxOperands) offer(closed);
}

Program lower_pointwise(const sdk::Graph& graph, const sdk::Knobs& knobs) {
  const int last = graph.node_count() - 1;
  const bool closed = sdk::is_reduction(graph, last);
  Translation step(graph);
  for (int node = 0; node < (closed ? last : last + 1); ++node) step.add_node(node);
  if (!closed)
    return {
        {lower_map(step.chain, step.loops, sdk::knob_among(knobs, "slots", {kUsualSlots, 1, 4}))}};

  const kbay_node& closing = graph.node(last);
  const kbay_tensor& result = graph.output(last);
  const Reduction reduction{graph.op(last),
                            step.value(closing.inputs[0]),
                            {{closing.outputs[0]}, result.dtype, result.alignment}};
  const std::vector<Index> strides = sdk::result_strides(graph, last);
  for (std::size_t axis = 0; axis < strides.size(); ++axis)
    step.loops[axis].strides.push_back(strides[axis]);
  for (const Index axis : sdk::attribute(closing, "axes")) step.loops[axis].reduced = true;
  return lower_reduction(step.chain, step.loops, reduction);
}

}  // namespace kbay::codegen
