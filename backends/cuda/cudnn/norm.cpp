// Layer norm and RMS norm on dense rows. They compete with cuda/rows only in autotuning.
#include <climits>
#include <ops/sequence.hpp>

#include "families.hpp"

namespace kbay::cuda::cudnn {
namespace {

/// The operation's inputs are x, eps, the scale and any bias.
Fusion lowered(const sdk::Graph& graph) {
  const kbay_node& node = graph.node(0);
  const std::int64_t length = sdk::shape(graph.input(0)).back();
  const std::int64_t rows = sdk::element_count(graph.input(0)) / length;
  const int eps = graph.tensor_count();
  Fusion fusion{.operations = {{node.op, {node.inputs[0], eps}, node.outputs[0]}}};
  const auto add = [&](int id, Tensor::Kind kind, std::int64_t count) {
    fusion.tensors.push_back(
        {id, kind, graph.tensor(id).dtype, {count, length, 1, 1}, {length, 1, length, length}});
  };
  add(node.inputs[0], Tensor::Kind::input, rows);
  add(node.outputs[0], Tensor::Kind::output, rows);
  for (const int id : sdk::inputs(node).subspan(1)) {
    add(id, Tensor::Kind::input, 1);
    fusion.operations[0].inputs.push_back(id);
  }
  fusion.tensors.push_back({eps, Tensor::Kind::literal, KBAY_F32, Sizes(4, 1), Sizes(4, 1),
                            static_cast<float>(sdk::real_attribute(node, "eps"))});
  return fusion;
}

}  // namespace

bool is_norm(const sdk::Graph& graph) {
  return graph.matches(0, {"layer_norm", "rms_norm"}, {"bias", "eps"});
}

void propose_norm(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  const kbay_tensor& x = graph.input(0);
  if (!proposal.wants_every_offer())
    return proposal.decline("its norms compete only in autotuning");
  const auto inputs = sdk::inputs(graph.node(0));
  const auto is_plain = [&](int id) {
    const kbay_tensor& tensor = graph.tensor(id);
    return sdk::is_dense(tensor) && tensor.alignment >= kAlignment &&
           std::ranges::count(inputs, id) <= 1;
  };
  if (x.dtype == KBAY_F64 || sdk::element_count(x) > INT_MAX || sdk::shape(x).back() % 8 != 0 ||
      !std::ranges::all_of(inputs, is_plain) || !is_plain(graph.node(0).outputs[0]))
    return proposal.decline("its norms take dense rows of a multiple of 8 f32, f16 or bf16");
  if (graph.op(0) == "layer_norm" &&
      (inputs.size() < 3 || graph.input(0, 1).dtype != graph.input(0, 2).dtype))
    return proposal.decline("its layer norm needs a bias of the scale's dtype");
  const kbay_device_info& device = *proposal.target.device;
  offer_configurations(
      proposal, lowered(graph),
      {.seconds = sdk::estimate_seconds(graph, {0}, 0, device) + device.launch_seconds});
}

std::unique_ptr<sdk::Kernel> build_norm(const kbay_step& step) {
  return make_kernel(lowered(sdk::Graph(*step.graph)), step);
}

}  // namespace kbay::cuda::cudnn
