#include "engines.hpp"
#include "lower_chain.hpp"

namespace kbay::codegen {

void propose_assemble(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (!sdk::is_assembly(graph, 0)) return proposal.decline("it runs concat and pad");
  proposal.offer({.seconds = sdk::estimate_seconds(graph, {0}, 0, *proposal.target.device),
                  .notes = KBAY_NOTE_CAPTURABLE});
}

Launch lower_fill(const sdk::Graph& graph, int tensor, std::uint64_t bits) {
  const kbay_tensor& filled = graph.tensor(tensor);
  Chain chain;
  chain.write(chain.literal(filled.dtype, bits), {{tensor}, filled.dtype, filled.alignment});
  Loops loops;
  for (int axis = 0; axis < filled.rank; ++axis)
    loops.push_back({filled.shape[axis], {filled.strides[axis]}});
  return lower_map(chain, loops);
}

Program lower_assemble(const sdk::Graph& graph) {
  const int output = graph.node(0).outputs[0];
  const kbay_tensor& result = graph.tensor(output);
  Program program;
  if (graph.op(0) == "pad") program.launches.push_back(lower_fill(graph, output, 0));
  for (const auto& [id, offset] : sdk::assembled_parts(graph, 0)) {
    const kbay_tensor& part = graph.tensor(id);
    const Operand to{{output, offset}, result.dtype, sdk::alignment_at(offset, result.alignment)};
    program.launches.push_back(
        lower_copy(part, {{id}, part.dtype, part.alignment}, to, sdk::strides(result)));
    program.launches.back().joins_previous = graph.op(0) == "concat";
  }
  return program;
}

}  // namespace kbay::codegen
