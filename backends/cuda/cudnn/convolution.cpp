// Convolution with the pointwise ops that follow it, and its two gradients, all channels-last.
#include <climits>
#include <codegen/lower_chain.hpp>

#include "families.hpp"
#include "function.hpp"
#include "matmul_rates.hpp"
#include "relayout_graph.hpp"

namespace kbay::cuda::cudnn {
namespace {

/// Makes every 4-D tensor channels-last, except broadcast pointwise operands such as a bias.
void make_channels_last(RelayoutGraph& relayout) {
  const sdk::Graph graph = relayout.graph();
  for (int id = 0; id < graph.tensor_count(); ++id) {
    const kbay_tensor& tensor = graph.tensor(id);
    const bool operand = std::ranges::count(sdk::inputs(graph.node(0)), id) > 0;
    if (tensor.rank == 4 && (operand || std::ranges::count(sdk::strides(tensor), 0) == 0))
      relayout.change(sdk::channels_last(graph, id), kAlignment);
  }
}

/// cuDNN documents fusion only for channel counts that are a multiple of 16 bytes.
bool may_fuse(const sdk::Graph& graph, const sdk::Convolution& op) {
  const kbay_tensor& w = graph.tensor(op.w);
  const std::int64_t vector = kAlignment / sdk::size_of(w.dtype);
  return op.kind == sdk::Convolution::Kind::forward && op.groups == 1 && op.x != op.w &&
         w.shape[0] % vector == 0 && w.shape[1] % vector == 0;
}

/// cuDNN has precompiled engines for conv + residual + bias, and compiles one for the other order.
void add_residual_first(Fusion& fusion) {
  if (fusion.operations.size() < 3) return;
  const auto tensor = [&](int id) { return *std::ranges::find(fusion.tensors, id, &Tensor::id); };
  const auto uses = [&](int id) {
    std::ptrdiff_t count = 0;
    for (const Operation& operation : fusion.operations)
      count += std::ranges::count(operation.inputs, id);
    return count;
  };
  Operation& first = fusion.operations[1];
  Operation& second = fusion.operations[2];
  if (first.op != "add" || second.op != "add" || second.inputs[0] != first.output ||
      uses(first.output) > 1 || tensor(first.output).kind != Tensor::Kind::intermediate)
    return;
  const Tensor bias = tensor(first.inputs[1]);
  const Tensor residual = tensor(second.inputs[1]);
  if (bias.kind == Tensor::Kind::input && residual.kind == Tensor::Kind::input &&
      residual.sizes == tensor(first.output).sizes && bias.sizes != residual.sizes)
    std::swap(first.inputs[1], second.inputs[1]);
}

Fusion lowered(const sdk::Graph& graph, const sdk::Nodes& nodes, const kbay_target& target) {
  std::optional<Fusion> fusion = lower(graph, nodes);
  if (!fusion) throw sdk::Failure(KBAY_UNSUPPORTED, "it takes no tensor of 2^31 elements or more");
  fusion->operations[0].window = sdk::Convolution(graph).window;
  add_residual_first(*fusion);
  fusion->strict = graph.output(0).dtype == KBAY_F32 && !may_use_tf32(graph, target);
  return *fusion;
}

/// Wraps a cuDNN plan whose constant weights are converted to channels-last once.
class WithPacking : public sdk::Kernel {
 public:
  WithPacking(std::unique_ptr<sdk::Kernel> plan, const sdk::Graph& graph, int weights,
              const kbay_target& target)
      : plan_(std::move(plan)), packing_(packing(graph, weights), target) {}

  [[nodiscard]] std::int64_t workspace_bytes() const override { return plan_->workspace_bytes(); }
  void run(const kbay_run& run) const override { plan_->run(run); }

  void pack(int, kbay_buffer original, kbay_buffer packed, kbay_stream stream) const override {
    const kbay_buffer buffers[] = {original, packed};
    packing_.run({sizeof(kbay_run), buffers, {}, {}, stream});
  }

 private:
  static codegen::Program packing(const sdk::Graph& graph, int weights) {
    const kbay_tensor& w = graph.tensor(weights);
    return {
        {codegen::lower_copy(w, {{0}, w.dtype, w.alignment}, {{1}, w.dtype, KBAY_BUFFER_ALIGNMENT},
                             sdk::channels_last(graph, weights).strides)}};
  }

  std::unique_ptr<sdk::Kernel> plan_;
  LoadedProgram packing_;
};

}  // namespace

void propose_convolution(const sdk::Proposal& proposal) {
  const kbay_device_info& device = *proposal.target.device;
  const sdk::Convolution op(proposal.graph);
  if (proposal.graph.output(0).dtype == KBAY_F64)
    return proposal.decline("it takes f32, f16 and bf16");
  for (const int id : {op.x, op.w, op.y}) {
    if (sdk::element_count(proposal.graph.tensor(id)) == 0 ||
        sdk::element_count(proposal.graph.tensor(id)) > INT_MAX)
      return proposal.decline("it takes tensors with some elements, and with fewer than 2^31");
  }
  if (op.x == op.w || op.x == op.y || op.w == op.y)
    return proposal.decline("it needs two different operands");
  RelayoutGraph relayout(proposal.graph);
  make_channels_last(relayout);
  const sdk::Graph graph = relayout.graph();
  const bool tf32 = may_use_tf32(graph, proposal.target);

  std::vector<sdk::Nodes> sets{{0}};
  if (may_fuse(graph, op) && followers(graph).size() > 1)
    sets.insert(sets.begin(), followers(graph));
  for (const sdk::Nodes& nodes : sets) {
    sdk::Offer offer{.nodes = nodes,
                     .seconds = sdk::estimate_seconds(
                         graph, nodes, op.flops(graph) * slowdown_of(graph, tf32), device),
                     .notes = tf32 ? unsigned{KBAY_NOTE_TF32} : 0U,
                     .layouts = relayout.requests(nodes)};
    for (sdk::Layout& layout : offer.layouts) {
      const kbay_tensor& tensor = graph.tensor(layout.tensor);
      if (layout.tensor == op.w && sdk::may_pack(proposal.graph, nodes, op.w)) {
        layout = {.tensor = op.w,
                  .packed_format = "channels-last",
                  .packed_bytes = sdk::element_count(tensor) * sdk::size_of(tensor.dtype)};
      } else {
        offer.seconds += sdk::copy_seconds(tensor, device);
      }
    }
    offer_configurations(proposal, lowered(graph, nodes, proposal.target), offer);
  }
}

std::unique_ptr<sdk::Kernel> build_convolution(const kbay_step& step) {
  const sdk::Graph graph(*step.graph);
  RelayoutGraph relayout(graph);
  make_channels_last(relayout);
  std::unique_ptr<sdk::Kernel> plan =
      make_kernel(lowered(relayout.graph(), every_node(graph), *step.target), step);
  const int weights = sdk::Convolution(graph).w;
  if ((graph.tensor(weights).flags & KBAY_TENSOR_PACKED) == 0) return plan;
  return std::make_unique<WithPacking>(std::move(plan), graph, weights, *step.target);
}

}  // namespace kbay::cuda::cudnn
