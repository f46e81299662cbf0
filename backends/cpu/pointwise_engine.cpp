// cpu/pointwise: a chain of pointwise ops, a reduction, or a chain fused with a final reduction.
#include <ops/basic.hpp>

#include "engines.hpp"
#include "tiled_loop.hpp"

namespace kbay::cpu {
namespace {

using sdk::is_reduction;

TiledLoop loop_of(const kbay_step& step) {
  const sdk::Graph graph(*step.graph);
  const Kernels& kernels = kernels_for(*step.target);
  const int last = graph.node_count() - 1;
  const bool closed = is_reduction(graph, last);
  Program program(graph, 0, closed ? last : last + 1, kernels, -1,
                  closed ? graph.node(last).inputs[0] : -1);

  const kbay_tensor& space = graph.input(0);
  std::vector<Loop> loops(space.rank);
  for (int axis = 0; axis < space.rank; ++axis) {
    loops[axis].size = space.shape[axis];
    for (const Program::Operand& operand : program.operands())
      loops[axis].strides.push_back(graph.tensor(operand.tensor).strides[axis]);
  }
  std::optional<FinalReduction> closing;
  if (closed) closing = add_reduction(loops, graph, last, sdk::result_strides(graph, last));
  return {std::move(program), std::move(loops), closing, kernels, *step.target->host};
}

class Pointwise : public sdk::Kernel {
 public:
  explicit Pointwise(const kbay_step& step) : loop_(loop_of(step)) {
    const sdk::Graph graph(*step.graph);
    for (const Program::Operand& operand : loop_.program().operands())
      tensors_.push_back(operand.tensor);
    if (const int last = graph.node_count() - 1; is_reduction(graph, last))
      tensors_.push_back(graph.node(last).outputs[0]);
  }

  [[nodiscard]] Index workspace_bytes() const override { return loop_.workspace_bytes(); }

  void run(const kbay_run& run) const override {
    char* bases[Program::kMaxOperands];
    for (std::size_t i = 0; i < tensors_.size(); ++i)
      bases[i] = sdk::address(run.buffers[tensors_[i]]);
    loop_.run(bases, sdk::address(run.workspace));
  }

 private:
  TiledLoop loop_;
  std::vector<int> tensors_;
};

void offer(const sdk::Proposal& proposal, const sdk::Nodes& nodes) {
  const sdk::Graph& graph = proposal.graph;
  const double flops =
      static_cast<double>(sdk::element_count(graph.input(0))) * static_cast<double>(nodes.size());
  proposal.offer({.nodes = nodes,
                  .seconds = sdk::estimate_seconds(graph, nodes, flops, *proposal.target.device),
                  .notes = KBAY_NOTE_IN_PLACE});
}

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  const Kernels& kernels = kernels_for(proposal.target);
  if (is_reduction(graph, 0)) return offer(proposal, {0});
  if (!Program::supports(graph, 0, kernels))
    return proposal.decline("it has no loop for this op and type");

  const sdk::Nodes chain =
      sdk::fusable_nodes(graph, [&](int node) { return Program::supports(graph, node, kernels); });
  offer(proposal, chain);
  if (const sdk::Nodes closed = sdk::with_final_reduction(graph, chain); !closed.empty())
    offer(proposal, closed);
}

}  // namespace

const sdk::Engine kPointwise{"pointwise", propose, sdk::build<Pointwise>};

}  // namespace kbay::cpu
