// attention_grad for f16 and bf16. cuDNN's backward pass needs the forward result and each row's
// log-sum-exp, so the forward pass is first recomputed into the workspace.
#include <cudnn.h>

#include <codegen/program.hpp>
#include <ops/sequence.hpp>

#include "families.hpp"
#include "heads.hpp"

namespace kbay::cuda::cudnn {
namespace {

using codegen::Binding;
using codegen::Index;

const char* unsupported_reason(const sdk::Graph& graph, const sdk::Attention& op,
                               const kbay_device_info& device) {
  constexpr Index kWidestOnEveryGpu = 128;
  const kbay_tensor& q = graph.tensor(op.q);
  const kbay_tensor& k = graph.tensor(op.k);
  if (const char* common = attention_obstacle(graph, op, {op.q, op.k, op.v, op.dy}, device))
    return common;
  if (op.mask != sdk::kAbsent || op.length != sdk::kAbsent || q.shape[1] != k.shape[1])
    return "its gradient is used only with no mask, no length and no shared heads";
  if (std::max(q.shape[3], graph.tensor(op.v).shape[3]) > kWidestOnEveryGpu)
    return "its gradient is used only for heads at most 128 wide";
  if (q.shape[2] == 1 || (op.causal && q.shape[2] != k.shape[2]))
    return "its gradient is used only for several queries, and a causal one for as many as keys";
  if (architecture_of(device) == 90 && k.shape[2] % 128 == 64)
    return "on sm_90 its gradient is reported to give NaN where the keys end at half a tile";
  // The frontend puts cuDNN's workspace right after one float per query, which could misalign it.
  if (q.shape[0] * q.shape[1] * q.shape[2] % 4 != 0)
    return "its gradient is used only where all heads' queries are a multiple of 4";
  // The frontend would then copy lengths from the host on every run, which CUDA graphs cannot
  // capture.
  return cudnnGetVersion() <= 91500 && k.shape[2] % 128 != 0
             ? "this cuDNN needs a multiple of 128 keys"
             : nullptr;
}

/// The forward and backward cuDNN graphs. Operands may be the same tensor, so each gets a new id.
class Passes {
 public:
  Passes(const sdk::Graph& graph, const kbay_device_info& device) : first_(graph.tensor_count()) {
    const sdk::Attention op(graph);
    const auto add = [&](Binding place, kbay_dtype dtype, const Sizes& sizes,
                         const Sizes& strides) {
      tensors_.push_back(
          {first_ + static_cast<int>(places.size()), Tensor::Kind::input, dtype, sizes, strides});
      places.push_back(place);
    };
    const kbay_node& node = graph.node(0);
    for (const int id :
         {op.q, op.k, op.v, op.dy, node.outputs[0], node.outputs[1], node.outputs[2]}) {
      const kbay_tensor& given = graph.tensor(id);
      add({id}, given.dtype, {given.shape, given.shape + 4}, {given.strides, given.strides + 4});
    }
    const kbay_tensor& dy = graph.tensor(op.dy);
    for (const auto& [dtype, width] : {std::pair(dy.dtype, dy.shape[3]), {KBAY_F32, 1}}) {
      const Index head = dy.shape[2] * width;
      add({Binding::kWorkspace, own_bytes}, dtype, {dy.shape[0], dy.shape[1], dy.shape[2], width},
          {dy.shape[1] * head, head, width, 1});
      own_bytes +=
          rounded_up(dy.shape[0] * dy.shape[1] * head * sdk::size_of(dtype), KBAY_BUFFER_ALIGNMENT);
    }
    forward = pass("attention", {kQ, kK, kV}, {kResult, kStatistics}, op, device);
    backward = pass("attention_grad", {kQ, kK, kV, kResult, kDy, kStatistics}, {kDq, kDk, kDv}, op,
                    device);
  }

  Fusion forward;
  Fusion backward;
  std::vector<Binding> places;
  Index own_bytes = 0;  ///< our buffers, which precede cuDNN's workspace

 private:
  enum Role { kQ, kK, kV, kDy, kDq, kDk, kDv, kResult, kStatistics };

  Fusion pass(const char* name, const std::vector<Role>& inputs, const std::vector<Role>& outputs,
              const sdk::Attention& op, const kbay_device_info& device) const {
    Fusion made{.architecture = architecture_of(device)};
    Operation operation{.op = name,
                        .inputs = {},
                        .output = first_ + outputs[0],
                        .attention = {op.scale, op.causal}};
    for (const Role role : inputs)
      operation.inputs.push_back(made.tensors.emplace_back(tensors_[role]).id);
    for (const Role role : outputs) {
      made.tensors.emplace_back(tensors_[role]).kind = Tensor::Kind::output;
      if (role != outputs[0]) operation.further_outputs.push_back(first_ + role);
    }
    made.operations.push_back(operation);
    return made;
  }

  int first_;
  std::vector<Tensor> tensors_;
};

class Gradient : public sdk::Kernel {
 public:
  explicit Gradient(const kbay_step& step)
      : tensors_(step.graph->tensor_count), passes_(sdk::Graph(*step.graph), *step.target->device) {
    // The step's knobs configure the backward pass. The forward pass uses cuDNN's first choice.
    const std::string knobs =
        configurations(passes_.forward, step.target->device->details)[0].knobs;
    kbay_step first = step;
    first.knobs = knobs.c_str();
    forward_ = make_kernel(passes_.forward, first);
    backward_ = make_kernel(passes_.backward, step);
  }

  [[nodiscard]] Index workspace_bytes() const override {
    return passes_.own_bytes + std::max(forward_->workspace_bytes(), backward_->workspace_bytes());
  }

  void run(const kbay_run& run) const override {
    std::vector<kbay_buffer> buffers(tensors_);
    for (const Binding& place : passes_.places) buffers.push_back(place.in(run));
    const kbay_run inner{sizeof run,
                         buffers.data(),
                         Binding{Binding::kWorkspace, passes_.own_bytes}.in(run),
                         {},
                         run.stream};
    forward_->run(inner);
    backward_->run(inner);
  }

 private:
  int tensors_;
  Passes passes_;
  std::unique_ptr<sdk::Kernel> forward_;
  std::unique_ptr<sdk::Kernel> backward_;
};

}  // namespace

void propose_attention_gradient(const sdk::Proposal& proposal) {
  constexpr double kSlowdown = 2;  // relative to a matmul, including the forward pass; a guess
  const kbay_device_info& device = *proposal.target.device;
  const sdk::Attention op(proposal.graph);
  if (const char* reason = unsupported_reason(proposal.graph, op, device))
    return proposal.decline(reason);
  RelayoutGraph relayout(proposal.graph);
  const kbay_node& node = proposal.graph.node(0);
  sdk::Offer offer = offer_on_aligned_rows(
      relayout, {op.q, op.k, op.v, op.dy, node.outputs[0], node.outputs[1], node.outputs[2]},
      kSlowdown * op.flops(proposal.graph), device);
  const Passes passes(relayout.graph(), device);
  offer.notes = KBAY_NOTE_NONDETERMINISTIC;  // cuDNN accumulates dq with atomics
  offer.workspace_bytes = passes.own_bytes;
  offer_configurations(proposal, passes.backward, offer);
}

std::unique_ptr<sdk::Kernel> build_attention_gradient(const kbay_step& step) {
  return std::make_unique<Gradient>(step);
}

}  // namespace kbay::cuda::cudnn
