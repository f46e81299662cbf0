// cpu/conv and cpu/bf16_conv: convolution as an implicit GEMM, with any pointwise chain as its
// epilogue. Image patches (im2col rows) are read in place, or gathered a few at a time into L1.
#include "bf16/bf16_gemm.hpp"
#include "engines.hpp"
#include "gemm.hpp"
#include "patches.hpp"

namespace kbay::cpu {
namespace {

template <class Multiplier>
class Conv : public sdk::Kernel {
 public:
  explicit Conv(const kbay_step& step)
      : Conv(sdk::Graph(*step.graph), kernels_for(*step.target), *step.target->host) {}

  [[nodiscard]] Index workspace_bytes() const override { return gemm_.workspace_bytes(); }

  void pack(int, kbay_buffer original, kbay_buffer packed, kbay_stream) const override {
    if (op_.groups > 1)
      return reorder_weights(original_weights_, sdk::address(original), weights_,
                             sdk::address(packed));
    std::vector<Loop> depth;
    for (const int axis : {2, 3, 1})
      depth.push_back({weights_.shape[axis], {weights_.strides[axis]}});
    std::vector<Index> offsets(iterations(depth));
    for (Index k = 0; k < std::ssize(offsets); ++k) offsets[k] = offset_at(depth, k, 0);
    gemm_.pack(sdk::address(original), sdk::address(packed), offsets);
  }

  void run(const kbay_run& run) const override {
    char* bases[Program::kMaxOperands + 2];
    for (std::size_t i = 0; i < tensors_.size(); ++i)
      bases[i] = sdk::address(run.buffers[tensors_[i]]);
    gemm_.run(bases, sdk::address(run.workspace));
  }

 private:
  Conv(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host)
      : op_(graph),
        original_weights_(graph.tensor(op_.w)),
        weights_(op_.groups > 1 ? as_read(original_weights_, sdk::channels_last(graph, op_.w))
                                : original_weights_),
        patches_(graph.tensor(op_.x), op_.window,
                 {graph.tensor(op_.y).shape[2], graph.tensor(op_.y).shape[3]}, op_.groups, kernels,
                 Multiplier::kReadsBf16),
        gemm_(describe(graph, kernels), kernels, host) {}

  GemmProblem describe(const sdk::Graph& graph, const Kernels& kernels) {
    const kbay_tensor& x = graph.tensor(op_.x);
    const kbay_tensor& y = graph.tensor(op_.y);
    GemmProblem problem{
        y.dtype, {}, {}, {}, {}, {}, op_.groups == 1 && (weights_.flags & KBAY_TENSOR_PACKED) != 0};
    tensors_ = {op_.x, op_.w, op_.y};
    if (graph.node_count() > 1 || y.dtype != compute_dtype_of(y.dtype) || y.strides[1] != 1) {
      tensors_.pop_back();
      for (const Program::Operand& operand :
           problem.epilogue.emplace(graph, 1, graph.node_count(), kernels, op_.y, -1).operands())
        tensors_.push_back(operand.tensor);
    }
    // The epilogue's operand 0 is the GEMM result, which is not a tensor and so gets stride 0.
    const auto loop = [&](Index size, Index a_stride, Index b_stride, int axis, Index times = 1) {
      Loop made{size, {a_stride, b_stride}};
      for (std::size_t i = GemmProblem::kC; i < tensors_.size(); ++i)
        made.strides.push_back(problem.epilogue && i == GemmProblem::kC
                                   ? 0
                                   : graph.tensor(tensors_[i]).strides[axis] * times);
      return made;
    };

    const sdk::Window& window = op_.window;
    const Index outputs = y.shape[1] / op_.groups;
    const bool plain =
        window.taps() == 1 && window.stride == sdk::Pair{1, 1} && window.padding == sdk::Pair{0, 0};
    const Index pixels = y.shape[2] * y.shape[3];
    const Index numbered[] = {pixels, y.shape[0] * pixels, y.shape[3], 1};
    const Index in_memory[] = {x.strides[0], weights_.shape[1] * x.strides[1], x.strides[2],
                               x.strides[3]};
    const Index* a = plain ? in_memory : numbered;
    problem.gathered = plain ? nullptr : &patches_;
    problem.cols = loop(outputs, 0, weights_.strides[0], 1);
    // Unpacked weights are OHWI. Their K stride is hard-coded, since an axis of size 1 may have
    // any.
    problem.depth = {weights_.shape[1] * window.taps(), {plain ? x.strides[1] : 1, 1}};
    problem.batch = merged(
        {loop(y.shape[0], a[0], 0, 0), loop(y.shape[2], a[2], 0, 2), loop(y.shape[3], a[3], 0, 3)});
    problem.rows = loop(1, 1, 0, 3);
    if (!problem.batch.empty()) {
      problem.rows = problem.batch.back();
      problem.batch.pop_back();
    }
    if (op_.groups > 1)
      problem.batch.push_back(loop(op_.groups, a[1], outputs * weights_.strides[0], 1, outputs));
    return problem;
  }

  sdk::Convolution op_;
  kbay_tensor original_weights_;
  kbay_tensor weights_;
  Patches patches_;
  std::vector<int> tensors_;  // tensor ids, in the order of the GemmProblem's strides
  Multiplier gemm_;
};

template <bool OnBf16Unit>
void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (!sdk::Convolution::is_at(graph, 0) || graph.op(0) != "conv2d")
    return proposal.decline("it runs conv2d");
  const kbay_device_info& device = *proposal.target.device;
  const Kernels& kernels = kernels_for(proposal.target);
  const sdk::Convolution op(graph);
  const kbay_tensor& w = graph.tensor(op.w);
  const Bf16Unit* const unit = OnBf16Unit && w.dtype == KBAY_BF16 ? bf16_unit(kernels) : nullptr;
  if (OnBf16Unit && unit == nullptr)
    return proposal.decline("it needs bf16, and a bf16 matrix unit");
  sdk::Offer offer{.nodes = sdk::fusable_nodes(
                       graph, [&](int node) { return Program::supports(graph, node, kernels); })};

  // Cost model: a group's output channels are padded to whole vectors, and each group pays for
  // gathering its patches.
  constexpr Index kGatherInOutputs = 4;
  const Index outputs = w.shape[0] / op.groups;
  const Index computed =
      round_up(outputs, kernels.matrix(w.dtype).vector) + (op.groups > 1 ? kGatherInOutputs : 0);
  const Index depth = w.shape[1] * op.window.taps();
  const bool packs = op.groups == 1 && sdk::may_pack(graph, offer.nodes, op.w);
  const kbay_tensor& y = graph.tensor(op.y);
  const auto rows = static_cast<double>(y.shape[0] * y.shape[2] * y.shape[3] * op.groups);
  const double flops = unit != nullptr ? Bf16Gemm::cost(*unit, rows, depth, outputs,
                                                        packs ? 0 : static_cast<double>(op.groups))
                                       : 2 * rows * static_cast<double>(depth * computed);
  offer.seconds = sdk::estimate_seconds(graph, offer.nodes, flops, device);
  if (packs) {
    offer.layouts.push_back(
        {.tensor = op.w,
         .packed_format = std::string("taps-") + (OnBf16Unit ? "pairs" : kernels.name),
         .packed_bytes = OnBf16Unit ? Bf16Gemm::packed_bytes(depth, outputs)
                                    : Gemm::packed_bytes(kernels, w.dtype, depth, outputs)});
  } else {
    ask_for_weights(sdk::channels_last(graph, op.w), "ohwi", proposal, offer);
  }
  if (op.x != op.w && op.window.taps() > 1 && w.shape[1] > 1 && graph.tensor(op.x).strides[1] != 1)
    ask_for(sdk::channels_last(graph, op.x), proposal, offer);
  proposal.offer(offer);
}

}  // namespace

const sdk::Engine kConv{"conv", propose<false>, sdk::build<Conv<Gemm>>};
const sdk::Engine kBf16Conv{"bf16_conv", propose<true>, sdk::build<Conv<Bf16Gemm>>};

}  // namespace kbay::cpu
