// Fused attention and its gradient, for f16 and bf16. cuDNN's backward pass needs the forward
// result and each row's log-sum-exp. If the op does not bring those, the forward pass runs again
// first.
#include <cudnn.h>

#include <cmath>

#include "families.hpp"
#include "function.hpp"
#include "heads.hpp"
#include "masking.hpp"

namespace kbay::cuda::cudnn {
namespace {

using codegen::Binding;
using codegen::Index;
using sdk::kAbsent;

/// The reason why the gradient is not left to cuDNN, or null.
const char* gradient_obstacle(const sdk::Graph& graph, const sdk::Attention& op,
                              const kbay_device_info& device) {
  constexpr Index kWidestOnEveryGpu = 128;
  const kbay_tensor& q = graph.tensor(op.q);
  const Index keys = graph.tensor(op.k).shape[2];
  // One f32 cannot hold a row's log-sum-exp beside a large finite mask.
  if (op.length != kAbsent || (op.mask != kAbsent && graph.tensor(op.mask).dtype != KBAY_BOOL))
    return "its gradient is used only with no length, and with no mask but one of bools";
  if (std::max(q.shape[3], graph.tensor(op.v).shape[3]) > kWidestOnEveryGpu)
    return "its gradient is used only for heads at most 128 wide";
  if (q.shape[2] == 1 || (op.causal && q.shape[2] != keys))
    return "its gradient is used only for several queries, and a causal one for as many as keys";
  // PyTorch issue 196678, which found a causal mask alone to be right.
  if (architecture_of(device) == 90 && keys % 128 == 64 && (!op.causal || op.mask != kAbsent))
    return "on sm_90 its gradient is reported to give NaN where the keys end at half a tile";
  // The frontend puts cuDNN's workspace right after one float per query, which could misalign it.
  if (q.shape[0] * q.shape[1] * q.shape[2] % 4 != 0)
    return "its gradient is used only where all heads' queries are a multiple of 4";
  // The frontend would then copy lengths from the host on every run, which CUDA graphs cannot
  // capture.
  return cudnnGetVersion() <= 91500 && keys % 128 != 0 ? "this cuDNN needs a multiple of 128 keys"
                                                       : nullptr;
}

/// The cuDNN graphs of a step. Operands may be the same tensor, so each role has an id of its own.
class Lowering {
 public:
  Lowering(const sdk::Graph& graph, const kbay_device_info& device)
      : op(graph), masking(graph, op), own_bytes(masking.workspace_bytes()), device_(device) {
    const kbay_node& node = graph.node(0);
    const bool has_lse = sdk::Attention::has_lse_at(graph, 0);
    const auto use = [&](Role role, int id) { set(role, {id}, graph.tensor(id)); };
    use(kQ, op.q);
    use(kK, op.k);
    use(kV, op.v);
    kbay_tensor own = masking.bias();
    own.dtype = graph.tensor(op.q).dtype;
    if (op.mask != kAbsent) set(kBias, {}, own);
    own = dense(KBAY_I32, {graph.tensor(op.q).shape[0], 1, 1, 1});
    set(kQueryCounts, masking.query_counts(), own);
    set(kKeyCounts, masking.key_counts(), own);

    std::vector<Role> masks;
    if (op.mask != kAbsent) masks.push_back(kBias);
    if (op.length != kAbsent) masks.insert(masks.end(), {kQueryCounts, kKeyCounts});
    if (op.dy == kAbsent) {
      use(kResult, op.result);
      if (has_lse) use(kStatistics, node.outputs[1]);
      forward = pass("attention", {kQ, kK, kV}, masks,
                     has_lse ? std::vector{kResult, kStatistics} : std::vector{kResult});
      std::optional<Masking::Statistics> lse;
      if (has_lse) lse = {places[kStatistics], -INFINITY};
      after = masking.after({op.result}, graph.tensor(op.result), lse);
      return;
    }
    use(kDy, op.dy);
    for (const Role role : {kDq, kDk, kDv}) use(role, node.outputs[role - kDq]);
    if (has_lse) {
      use(kResult, node.inputs[4]);
      use(kStatistics, node.inputs[5]);
    } else {
      const kbay_tensor& dy = graph.tensor(op.dy);
      own = dense(dy.dtype, {dy.shape, dy.shape + 4});
      reserve(kResult, own);
      reserve(kStatistics, dense(KBAY_F32, {dy.shape[0], dy.shape[1], dy.shape[2], 1}));
      forward = pass("attention", {kQ, kK, kV}, masks, {kResult, kStatistics});
      // With 0 for its log-sum-exp, an empty row's weights are exp(-inf - 0), and not NaN.
      after = masking.after(places[kResult], own, Masking::Statistics{places[kStatistics], 0});
    }
    backward =
        pass("attention_grad", {kQ, kK, kV, kResult, kDy, kStatistics}, masks, {kDq, kDk, kDv});
  }

  enum Role {
    kQ,
    kK,
    kV,
    kDy,
    kDq,
    kDk,
    kDv,
    kResult,
    kStatistics,
    kBias,
    kQueryCounts,
    kKeyCounts,
    kRoles
  };

  /// The pass that the step's knobs are for.
  [[nodiscard]] const Fusion& main() const { return backward ? *backward : forward.value(); }
  [[nodiscard]] Index launches() const {
    return std::ssize(masking.before().launches) + std::ssize(after.launches) + (forward ? 1 : 0) +
           (backward ? 1 : 0);
  }

  sdk::Attention op;
  Masking masking;
  std::optional<Fusion> forward;
  codegen::Program after;  ///< runs after the forward pass
  std::optional<Fusion> backward;
  std::array<Binding, kRoles> places{};
  Index own_bytes;  ///< our buffers, which precede cuDNN's workspace

 private:
  static kbay_tensor dense(kbay_dtype dtype, const Sizes& sizes) {
    kbay_tensor tensor{};
    tensor.dtype = dtype;
    tensor.rank = 4;
    for (Index axis = 4, stride = 1; axis-- > 0; stride *= sizes[axis]) {
      tensor.shape[axis] = sizes[axis];
      tensor.strides[axis] = stride;
    }
    return tensor;
  }

  void set(Role role, Binding place, const kbay_tensor& tensor) {
    places[role] = place;
    tensors_[role] = {role,
                      Tensor::Kind::input,
                      tensor.dtype,
                      {tensor.shape, tensor.shape + 4},
                      {tensor.strides, tensor.strides + 4}};
  }

  void reserve(Role role, const kbay_tensor& tensor) {
    set(role, {.offset = own_bytes}, tensor);
    own_bytes +=
        rounded_up(sdk::element_count(tensor) * sdk::size_of(tensor.dtype), KBAY_BUFFER_ALIGNMENT);
  }

  [[nodiscard]] Fusion pass(const char* name, std::vector<Role> inputs,
                            const std::vector<Role>& masks,
                            const std::vector<Role>& outputs) const {
    Fusion made{.architecture = architecture_of(device_)};
    inputs.insert(inputs.end(), masks.begin(), masks.end());
    made.operations.push_back(
        {.op = name,
         .inputs = {inputs.begin(), inputs.end()},
         .output = outputs[0],
         .attention = {op.scale, masking.is_causal_from_first(), masking.is_causal_from_last(),
                       op.mask != kAbsent, op.length != kAbsent},
         .further_outputs = {outputs.begin() + 1, outputs.end()}});
    for (const Role role : inputs) made.tensors.push_back(tensors_[role]);
    for (const Role role : outputs)
      made.tensors.emplace_back(tensors_[role]).kind = Tensor::Kind::output;
    return made;
  }

  const kbay_device_info& device_;
  std::array<Tensor, kRoles> tensors_{};
};

class Attention : public sdk::Kernel {
 public:
  Attention(const Lowering& lowering, const kbay_step& step)
      : places_(lowering.places),
        own_bytes_(lowering.own_bytes),
        before_(lowering.masking.before(), *step.target),
        after_(lowering.after, *step.target) {
    if (lowering.backward) backward_ = make_kernel(*lowering.backward, step);
    if (!lowering.forward) return;
    // Before a backward pass, the forward pass uses cuDNN's first choice.
    const std::string knobs =
        backward_ ? configurations(*lowering.forward, step.target->device->details)[0].knobs
                  : step.knobs;
    kbay_step first = step;
    first.knobs = knobs.c_str();
    forward_ = make_kernel(*lowering.forward, first);
  }

  [[nodiscard]] Index workspace_bytes() const override {
    return own_bytes_ + std::max(forward_ ? forward_->workspace_bytes() : 0,
                                 backward_ ? backward_->workspace_bytes() : 0);
  }

  void run(const kbay_run& run) const override {
    kbay_buffer buffers[Lowering::kRoles];
    for (std::size_t role = 0; role < places_.size(); ++role) buffers[role] = places_[role].in(run);
    const kbay_run inner{
        sizeof run, buffers, Binding{.offset = own_bytes_}.in(run), {}, run.stream};
    before_.run(run);
    if (forward_) forward_->run(inner);
    after_.run(run);
    if (backward_) backward_->run(inner);
  }

 private:
  std::array<Binding, Lowering::kRoles> places_;
  Index own_bytes_;
  LoadedProgram before_;
  std::unique_ptr<sdk::Kernel> forward_;
  LoadedProgram after_;
  std::unique_ptr<sdk::Kernel> backward_;
};

}  // namespace

bool is_attention(const sdk::Graph& graph) {
  return sdk::Attention::is_at(graph, 0) || sdk::Attention::is_gradient_at(graph, 0) ||
         sdk::Attention::has_lse_at(graph, 0);
}

void propose_attention(const sdk::Proposal& proposal) {
  constexpr double kSlowdown = 1.5;  // relative to a matmul's FLOP rate; a guess
  const sdk::Graph& graph = proposal.graph;
  const kbay_device_info& device = *proposal.target.device;
  const sdk::Attention op(graph);
  const kbay_node& node = graph.node(0);
  const bool has_lse = sdk::Attention::has_lse_at(graph, 0);
  std::vector<int> heads{op.q, op.k, op.v, op.result};
  if (op.dy != kAbsent) heads.insert(heads.end(), {op.dy, node.outputs[1], node.outputs[2]});
  if (op.dy != kAbsent && has_lse) heads.push_back(node.inputs[4]);
  for (const char* reason :
       {attention_obstacle(graph, op, heads, device), Masking(graph, op).unsupported_reason(),
        op.dy == kAbsent ? nullptr : gradient_obstacle(graph, op, device)}) {
    if (reason != nullptr) return proposal.decline(reason);
  }

  RelayoutGraph relayout(graph);
  if (has_lse)
    relayout.change(sdk::dense_layout(graph, op.dy == kAbsent ? node.outputs[1] : node.inputs[5]),
                    kAlignment);
  sdk::Offer offer = offer_on_aligned_rows(relayout, heads, kSlowdown * op.flops(graph), device);
  const Lowering lowering(relayout.graph(), device);
  offer.seconds += static_cast<double>(lowering.launches() - 1) * device.launch_seconds;
  // cuDNN accumulates dq with atomics.
  offer.notes = (op.length == kAbsent ? 0U : unsigned{KBAY_NOTE_MAY_FAULT}) |
                (op.dy == kAbsent ? 0U : unsigned{KBAY_NOTE_NONDETERMINISTIC});
  offer.workspace_bytes = lowering.own_bytes;
  offer_configurations(proposal, lowering.main(), offer);
}

std::unique_ptr<sdk::Kernel> build_attention(const kbay_step& step) {
  return std::make_unique<Attention>(Lowering(sdk::Graph(*step.graph), *step.target->device), step);
}

std::int64_t count_attention_launches(const kbay_step& step) {
  return Lowering(sdk::Graph(*step.graph), *step.target->device).launches();
}

}  // namespace kbay::cuda::cudnn
