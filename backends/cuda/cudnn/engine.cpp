// cuda/cudnn: matmul, convolution, attention and the norms, on cuDNN's graph API.
#include <fmt/ranges.h>

#include <numeric>

#include "engines.hpp"
#include "families.hpp"
#include "gpu.hpp"

namespace kbay::cuda {
namespace cudnn {
namespace {

bool lacks_driver(std::string_view refusal) {
  int version = 0;
  clear_error(cudaDriverGetVersion(&version));
  // The gradient of attention is refused without the cause.
  return refusal.find("libcuda == nullptr") != std::string_view::npos ||
         (version == 0 && refusal.find("No valid engine configs") != std::string_view::npos);
}

}  // namespace

void offer_configurations(const sdk::Proposal& proposal, const Fusion& fusion,
                          const sdk::Offer& offer) try {
  const bool exact = std::ranges::all_of(fusion.operations, [](const Operation& operation) {
    // Attention propagates NaN correctly, but with lengths it may read NaN in the unused KV cache.
    if (operation.op.starts_with("attention")) return !operation.attention.has_counts;
    return operation.window ||
           sdk::is_one_of(operation.op, {"matmul", "add", "sub", "mul", "neg", "cast", "sum"});
  });
  for (const Configuration& found : configurations(fusion, proposal.target.device->details)) {
    sdk::Offer configured = offer;
    configured.notes |= KBAY_NOTE_CAPTURABLE | (exact ? 0 : KBAY_NOTE_INEXACT_SPECIALS);
    if (found.nondeterministic || fusion.operations.back().op == "sum")
      configured.notes |= KBAY_NOTE_NONDETERMINISTIC;
    configured.knobs = found.knobs;
    configured.workspace_bytes += found.workspace_bytes;
    proposal.offer(configured);
  }
} catch (const sdk::Failure& failure) {
  // Without a driver, the device is only a description. cuDNN has accepted the graph, but cannot
  // rank its engines.
  if (!lacks_driver(failure.what())) return proposal.decline(failure.what());
  sdk::Offer unranked = offer;
  unranked.knobs = "engine=unknown";
  proposal.offer(unranked);
}

sdk::Nodes every_node(const sdk::Graph& graph) {
  sdk::Nodes nodes(graph.node_count());
  std::iota(nodes.begin(), nodes.end(), 0);
  return nodes;
}

namespace {

void propose(const sdk::Proposal& proposal) {
  if (proposal.target.device->details == nullptr)
    return proposal.decline("cuDNN has no description of this device");
  if (sdk::Convolution::is_at(proposal.graph, 0)) return propose_convolution(proposal);
  if (is_attention(proposal.graph)) return propose_attention(proposal);
  if (is_norm(proposal.graph)) return propose_norm(proposal);
  if (proposal.graph.matches(0, {"matmul"})) return propose_matmul(proposal);
  proposal.decline("it runs matmul, convolution, attention and the norms");
}

std::unique_ptr<sdk::Kernel> build(const kbay_step& step) {
  const sdk::Graph graph(*step.graph);
  if (sdk::Convolution::is_at(graph, 0)) return build_convolution(step);
  if (is_norm(graph)) return build_norm(step);
  return is_attention(graph) ? build_attention(step) : build_matmul(step);
}

std::int64_t count_launches(const kbay_step& step, const kbay_buffer*) {
  return is_attention(sdk::Graph(*step.graph)) ? count_attention_launches(step) : 1;
}

void inspect(const kbay_step& step, const sdk::Listings& listings) {
  const sdk::Graph graph(*step.graph);
  std::string text = fmt::format("cuDNN graph, with {}\n", step.knobs);
  for (int id = 0; id < graph.tensor_count(); ++id) {
    const kbay_tensor& tensor = graph.tensor(id);
    const bool is_virtual = tensor.producer >= 0 && !sdk::escapes(tensor);
    text += fmt::format("t{}: {}{} {}\n", id, sdk::name_of(tensor.dtype), sdk::shape(tensor),
                        is_virtual ? "virtual" : fmt::format("strides {}", sdk::strides(tensor)));
  }
  for (int node = 0; node < graph.node_count(); ++node)
    text += fmt::format("t{} = {}(t{})\n", fmt::join(sdk::outputs(graph.node(node)), ", t"),
                        graph.op(node), fmt::join(sdk::inputs(graph.node(node)), ", t"));
  listings.add("config", text);
}

}  // namespace
}  // namespace cudnn

const sdk::Engine kCudnn{"cudnn", cudnn::propose, cudnn::build, cudnn::inspect,
                         cudnn::count_launches};

}  // namespace kbay::cuda
