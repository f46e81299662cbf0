// A matmul with the pointwise ops and the sum that follow it.
#include "families.hpp"
#include "matmul_rates.hpp"

namespace kbay::cuda::cudnn {
namespace {

// cuDNN compiles a kernel for each shape, which takes about a second. These two penalties keep the
// planner from choosing it unless the fusion saves a lot of memory traffic.
constexpr double kSlowdown = 1.5;
constexpr double kLaunches = 16;

/// The estimated time without fusion: a matmul, and one kernel that reads its result back.
double seconds_apart(const sdk::Graph& graph, const sdk::Nodes& nodes, double flops,
                     const kbay_device_info& device) {
  const kbay_tensor& product = graph.output(0);
  const auto bytes = static_cast<double>(sdk::element_count(product) * sdk::size_of(product.dtype));
  return sdk::estimate_seconds(graph, nodes, flops, device) +
         (nodes.size() == 1 ? 0 : 2 * bytes / device.bytes_per_second);
}

void offer(const sdk::Proposal& proposal, const sdk::Nodes& nodes) {
  const sdk::Graph& graph = proposal.graph;
  const kbay_device_info& device = *proposal.target.device;
  const std::optional<Fusion> fusion = lower(graph, nodes);
  if (!fusion) return proposal.decline("it writes only packed, aligned, row-major results");

  const bool tf32 = may_use_tf32(graph, proposal.target);
  const double flops = weighted_flops(graph, tf32);
  const double seconds = sdk::estimate_seconds(graph, nodes, kSlowdown * flops, device) +
                         kLaunches * device.launch_seconds;
  // Decline early: cuDNN's heuristics take milliseconds, which would dominate the planning time.
  if (!proposal.wants_every_offer() && seconds > seconds_apart(graph, nodes, flops, device))
    return proposal.decline("fusing these ops would save too little");

  offer_configurations(
      proposal, *fusion,
      {.nodes = nodes, .seconds = seconds, .notes = tf32 ? unsigned{KBAY_NOTE_TF32} : 0U});
}

}  // namespace

void propose_matmul(const sdk::Proposal& proposal) {
  const std::string reason = matmul_obstacle(proposal.graph, proposal.target);
  if (!reason.empty()) return proposal.decline(reason);
  for (const sdk::Nodes& nodes : fusable_sets(proposal.graph)) offer(proposal, nodes);
}

std::unique_ptr<sdk::Kernel> build_matmul(const kbay_step& step) {
  const sdk::Graph graph(*step.graph);
  const std::optional<Fusion> fusion = lower(graph, every_node(graph));
  if (!fusion) throw sdk::Failure(KBAY_UNSUPPORTED, "it did not offer this step");
  return make_kernel(*fusion, step);
}

}  // namespace kbay::cuda::cudnn
