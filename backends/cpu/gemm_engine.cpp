// cpu/gemm and cpu/bf16_gemm: matmul on floats, with any pointwise chain as its epilogue.
#include "bf16/bf16_gemm.hpp"
#include "engines.hpp"
#include "gemm.hpp"

namespace kbay::cpu {
namespace {

/// Whether b is one constant matrix, and worth packing.
bool packs_b(const sdk::Graph& graph, const sdk::Nodes& nodes, const Kernels& kernels) {
  const kbay_tensor& b = graph.input(0, 1);
  for (int axis = 0; axis < b.rank - 2; ++axis) {
    if (b.shape[axis] > 1 && b.strides[axis] != 0) return false;
  }

  const bool narrow = sdk::shape(b).back() < kernels.matrix(b.dtype).vector;
  return !narrow && sdk::may_pack(graph, nodes, graph.node(0).inputs[1]);
}

constexpr int kA = GemmProblem::kA;
constexpr int kB = GemmProblem::kB;
constexpr int kC = GemmProblem::kC;

/// `tensors` has a, b, and then the tensors with the result's shape.
GemmProblem problem_of(const sdk::Graph& graph, const std::vector<int>& tensors,
                       const kbay_target& target) {
  const kbay_tensor& a = graph.input(0, 0);
  const kbay_tensor& b = graph.input(0, 1);
  const int last = a.rank - 1;
  std::vector<Loop> loops(a.rank + 1);
  for (int axis = 0; axis <= last; ++axis) {
    loops[axis].size = graph.output(0).shape[axis];
    for (const int id : tensors) loops[axis].strides.push_back(graph.tensor(id).strides[axis]);
  }
  loops.back() = {a.shape[last], {a.strides[last], b.strides[last - 1]}};
  // An axis of size 1 counts as contiguous, whatever its stride.
  for (Loop& loop : std::span(loops).last(3)) {
    if (loop.size == 1) std::ranges::fill(loop.strides, 1);
  }
  loops[last].strides[kA] = 0;
  loops[last - 1].strides[kB] = 0;
  GemmProblem problem{
      b.dtype, merged({loops.begin(), loops.end() - 2}), loops[last - 1], loops[last], loops.back(),
      {},      (b.flags & KBAY_TENSOR_PACKED) != 0};
  problem.a_dtype = a.dtype;
  problem.has_fixed_order = is_deterministic(target);
  // A batch axis that shares b is folded into the rows.
  if (!problem.batch.empty() && problem.batch.back().strides[kB] == 0) {
    problem.rows = problem.batch.back();
    problem.batch.pop_back();
  }
  return problem;
}

/// The problem transpose(c) = transpose(b) @ transpose(a), which vectorizes along M instead of N.
GemmProblem transposed(GemmProblem problem) {
  std::swap(problem.rows, problem.cols);
  std::swap(problem.dtype, problem.a_dtype);
  for (Loop* loop : {&problem.rows, &problem.cols, &problem.depth})
    std::swap(loop->strides[kA], loop->strides[kB]);
  for (Loop& loop : problem.batch) std::swap(loop.strides[kA], loop.strides[kB]);
  return problem;
}

template <class Multiplier>
class GemmKernel : public sdk::Kernel {
 public:
  explicit GemmKernel(const kbay_step& step)
      : gemm_(describe(step), kernels_for(*step.target), *step.target->host) {}

  [[nodiscard]] Index workspace_bytes() const override { return gemm_.workspace_bytes(); }

  void pack(int, kbay_buffer original, kbay_buffer packed, kbay_stream) const override {
    gemm_.pack(sdk::address(original), sdk::address(packed));
  }

  void run(const kbay_run& run) const override {
    char* bases[Program::kMaxOperands + 2];
    for (std::size_t i = 0; i < tensors_.size(); ++i)
      bases[i] = sdk::address(run.buffers[tensors_[i]]);
    gemm_.run(bases, sdk::address(run.workspace));
  }

 private:
  GemmProblem describe(const kbay_step& step) {
    const sdk::Graph graph(*step.graph);
    const Kernels& kernels = kernels_for(*step.target);
    const kbay_node& node = graph.node(0);
    tensors_ = {node.inputs[0], node.inputs[1], graph.node(graph.node_count() - 1).outputs[0]};
    GemmProblem problem = problem_of(graph, tensors_, *step.target);
    const GemmMethod straight = choose_method(problem, kernels.matrix(problem.dtype));
    const GemmMethod turned = choose_method(transposed(problem), kernels.matrix(problem.a_dtype));
    const bool transposes = !Multiplier::kReadsBf16 && !problem.b_is_packed &&
                            !problem.has_fixed_order && turned.cycles < 0.9 * straight.cycles;
    const bool reaches_c = (transposes ? turned : straight).source == Source::dot ||
                           (transposes ? problem.rows : problem.cols).strides[kC] == 1;
    if (graph.node_count() > 1 || problem.a_dtype != compute_dtype_of(problem.a_dtype) ||
        !reaches_c) {
      Program epilogue(graph, 1, graph.node_count(), kernels, node.outputs[0], -1);
      tensors_.resize(kC);
      for (const Program::Operand& operand : epilogue.operands())
        tensors_.push_back(operand.tensor);
      problem = problem_of(graph, tensors_, *step.target);
      problem.epilogue = std::move(epilogue);
    }
    if (!transposes) return problem;
    std::swap(tensors_[kA], tensors_[kB]);
    return transposed(std::move(problem));
  }

  std::vector<int> tensors_;  // tensor ids, in the order of the GemmProblem's strides
  Multiplier gemm_;
};

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (!graph.matches(0, {"matmul", "mixed_matmul"}) || !sdk::is_float(graph.output(0).dtype) ||
      compute_dtype_of(graph.input(0, 0).dtype) != compute_dtype_of(graph.input(0, 1).dtype))
    return proposal.decline("it runs matmul on floats");
  const Kernels& kernels = kernels_for(proposal.target);
  sdk::Offer offer{.nodes = sdk::fusable_nodes(
                       graph, [&](int node) { return Program::supports(graph, node, kernels); })};
  offer.seconds = sdk::estimate_seconds(graph, offer.nodes, sdk::matmul_flops(graph, 0),
                                        *proposal.target.device);
  if (packs_b(graph, offer.nodes, kernels)) {
    const kbay_tensor& b = graph.input(0, 1);
    offer.layouts.push_back({.tensor = graph.node(0).inputs[1],
                             .packed_format = std::string("panels-") + kernels.name,
                             .packed_bytes = Gemm::packed_bytes(
                                 kernels, b.dtype, b.shape[b.rank - 2], b.shape[b.rank - 1]),
                             .packed_rank = 2});
  }
  proposal.offer(offer);
}

void propose_bf16(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (!graph.matches(0, {"matmul"}) || graph.output(0).dtype != KBAY_BF16)
    return proposal.decline("it runs matmul on bf16");
  const Kernels& kernels = kernels_for(proposal.target);
  const Bf16Unit* const unit = bf16_unit(kernels);
  if (unit == nullptr) return proposal.decline("there is no bf16 matrix unit");
  sdk::Offer offer{.nodes = sdk::fusable_nodes(
                       graph, [&](int node) { return Program::supports(graph, node, kernels); })};
  const kbay_node& node = graph.node(0);
  const GemmProblem problem =
      problem_of(graph, {node.inputs[0], node.inputs[1], node.outputs[0]}, proposal.target);
  const auto batch = static_cast<double>(iterations(problem.batch));
  const bool packs = packs_b(graph, offer.nodes, kernels);
  // A deterministic plan has to make the same choice for any number of rows.
  const double flops =
      Bf16Gemm::cost(*unit, batch * static_cast<double>(problem.rows.size), problem.depth.size,
                     problem.cols.size, packs || problem.has_fixed_order ? 0 : batch);
  offer.seconds = sdk::estimate_seconds(graph, offer.nodes, flops, *proposal.target.device);
  if (packs)
    offer.layouts.push_back(
        {.tensor = node.inputs[1],
         .packed_format = "pairs",
         .packed_bytes = Bf16Gemm::packed_bytes(problem.depth.size, problem.cols.size),
         .packed_rank = 2});
  proposal.offer(offer);
}

}  // namespace

const sdk::Engine kGemm{"gemm", propose, sdk::build<GemmKernel<Gemm>>};
const sdk::Engine kBf16Gemm{"bf16_gemm", propose_bf16, sdk::build<GemmKernel<Bf16Gemm>>};

}  // namespace kbay::cpu
