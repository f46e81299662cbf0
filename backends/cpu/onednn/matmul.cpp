// onednn/matmul: a matmul, and a bias if one follows.
#include "domain.hpp"
#include "primitive.hpp"

namespace kbay::onednn {
namespace {

bool is_bias(const kbay_tensor& tensor, kbay_dtype dtype) {
  for (int axis = 0; axis + 1 < tensor.rank; ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != 0) return false;
  }
  return tensor.dtype == dtype && sdk::strides(tensor).back() == 1;
}

Lowered lower(const sdk::Graph& graph) {
  const kbay_node& matmul = graph.node(0);
  Lowered lowered{
      .arguments = {{DNNL_ARG_SRC, matmul.inputs[0], layout_of(graph.input(0, 0))},
                    {DNNL_ARG_WEIGHTS, matmul.inputs[1], layout_of(graph.input(0, 1))}}};
  dnnl::memory::desc bias;
  if (const int add = sole_follower(graph, lowered.nodes);
      add >= 0 && graph.matches(add, {"add"})) {
    const int other = graph.node(add).inputs[graph.input(add).producer == 0 ? 1 : 0];
    const int sum = graph.node(add).outputs[0];
    if (is_bias(graph.tensor(other), graph.output(0).dtype) &&
        sdk::has_strides(graph.tensor(sum), sdk::dense_layout(graph, sum))) {
      bias = layout_of(graph.tensor(other));
      lowered.arguments.push_back({DNNL_ARG_BIAS, other, bias});
      lowered.nodes.push_back(add);
    }
  }
  const int result = graph.node(lowered.nodes.back()).outputs[0];
  lowered.arguments.push_back({DNNL_ARG_DST, result, layout_of(graph.tensor(result))});
  lowered.description = dnnl::matmul::primitive_desc(cpu_engine(), lowered.arguments[0].layout,
                                                     lowered.arguments[1].layout, bias,
                                                     lowered.arguments.back().layout, attributes());
  return lowered;
}

void propose_matmul(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (!graph.matches(0, {"matmul"})) return proposal.decline("it runs matmul");
  if ((proposal.target.policy & KBAY_POLICY_DETERMINISTIC) != 0 &&
      proposal.target.engine == nullptr)
    return proposal.decline("the bits of a row may depend on the number of rows");
  // With few rows, reading b is the bottleneck, and cpu/gemm has the better layout for that.
  constexpr std::int64_t kFewRows = 8;
  const kbay_tensor& result = graph.output(0);
  const bool has_few_rows = sdk::element_count(result) <= kFewRows * sdk::shape(result).back();
  propose(proposal, require_matmul_domain, lower, sdk::matmul_flops(graph, 0), !has_few_rows);
}

}  // namespace

const sdk::Engine kMatmul{"matmul", propose_matmul,
                          [](const kbay_step& step) { return build(step, lower); }};

}  // namespace kbay::onednn
