// Fused attention for f16 and bf16. Our own kernels turn a mask into cuDNN's bias, validate the
// lengths, and zero the results of fully masked queries.
#include <climits>
#include <codegen/sweep.hpp>
#include <ops/sequence.hpp>
#include <utility>

#include "families.hpp"
#include "function.hpp"
#include "heads.hpp"
#include "texts.hpp"

namespace kbay::cuda::cudnn {
namespace {

using codegen::Binding;
using codegen::Index;
using sdk::kAbsent;

/// Lowers the op to cuDNN. Its bias and length buffers precede cuDNN's own workspace.
class Lowering {
 public:
  explicit Lowering(const sdk::Graph& graph)
      : graph_(graph),
        op_(graph),
        q_(graph.tensor(op_.q)),
        queries_(q_.shape[2]),
        keys_(graph.tensor(op_.k).shape[2]) {
    op_.causal = op_.causal && queries_ > 1;
    if (op_.mask != kAbsent) {
      bias_ = graph.tensor(op_.mask);
      Index stride = rounded_up(keys_, kVector);
      bias_.strides[3] = 1;
      for (int axis = 2; axis >= 0; --axis) {
        if (axis < 2 && bias_.strides[axis] == 0) bias_.shape[axis] = 1;
        bias_.strides[axis] = std::exchange(stride, stride * bias_.shape[axis]);
      }
      bias_bytes_ = rounded_up(2 * stride, KBAY_BUFFER_ALIGNMENT);
    }
    if (op_.length != kAbsent) counts_bytes_ = rounded_up(4 * q_.shape[0], KBAY_BUFFER_ALIGNMENT);
  }

  /// The reason why cuDNN cannot run the op, or null.
  [[nodiscard]] const char* unsupported_reason(const kbay_device_info& device) const {
    if (const char* common =
            attention_obstacle(graph_, op_, {op_.q, op_.k, op_.v, op_.result}, device))
      return common;
    if (op_.mask != kAbsent && bias_.dtype == KBAY_F32)
      return "it would round an f32 mask to a half type";
    if (bias_bytes_ / 2 > INT_MAX) return "it takes no mask of 2^31 elements or more";
    if (op_.causal && queries_ > keys_)
      return "it takes no causal mask with more queries than keys";
    return op_.causal && op_.mask != kAbsent && !is_square()
               ? "it joins a mask to a causal one only for as many queries as keys"
               : nullptr;
  }

  [[nodiscard]] Fusion fusion(const kbay_device_info& device) const {
    Fusion made{.architecture = architecture_of(device)};
    Operation& operation = made.operations.emplace_back(Operation{"attention", {}, op_.result});
    operation.attention = {op_.scale, op_.causal && is_square(), op_.causal && !is_square(),
                           op_.mask != kAbsent, op_.length != kAbsent};
    const auto add = [&](int id, const kbay_tensor& tensor, kbay_dtype dtype) {
      const bool is_result = id == op_.result;
      made.tensors.push_back({id,
                              is_result ? Tensor::Kind::output : Tensor::Kind::input,
                              dtype,
                              {tensor.shape, tensor.shape + 4},
                              {tensor.strides, tensor.strides + 4}});
      if (!is_result) operation.inputs.push_back(id);
    };
    // q, k and v may be the same tensor, so each gets a new id.
    int next = graph_.tensor_count();
    for (const int id : {op_.q, op_.k, op_.v}) add(next++, graph_.tensor(id), q_.dtype);
    if (op_.mask != kAbsent) add(next, bias_, q_.dtype);
    kbay_tensor counts{};
    std::fill_n(counts.shape, 4, 1);
    std::fill_n(counts.strides, 4, 1);
    counts.shape[0] = q_.shape[0];
    for (int i = 1; op_.length != kAbsent && i <= 2; ++i) add(next + i, counts, KBAY_I32);
    add(op_.result, graph_.tensor(op_.result), q_.dtype);
    return made;
  }

  /// The addresses of the extra tensors that `fusion` creates, in the order of their ids.
  [[nodiscard]] std::vector<Binding> places() const {
    return {{op_.q},
            {op_.k},
            {op_.v},
            {},
            {Binding::kWorkspace, bias_bytes_},
            {Binding::kWorkspace, bias_bytes_ + counts_bytes_}};
  }
  [[nodiscard]] Index own_bytes() const { return bias_bytes_ + 2 * counts_bytes_; }

  [[nodiscard]] codegen::Program before() const {
    codegen::Program program;
    if (op_.mask != kAbsent) program.launches.push_back(make_bias());
    if (op_.length != kAbsent)
      program.launches.push_back(guard({{q_.shape[0], {0, 0, 1, 0}}}, false));
    return program;
  }

  [[nodiscard]] codegen::Program after() const {
    if (op_.mask == kAbsent && op_.length == kAbsent) return {};
    codegen::Loops rows;
    for (int axis = 2; axis >= 0; --axis) {
      rows.push_back({q_.shape[axis],
                      {graph_.tensor(op_.result).strides[axis],
                       bias_.shape[axis] > 1 ? bias_.strides[axis] : 0, axis == 0 ? 1 : 0,
                       axis == 2 ? 1 : 0}});
    }
    return {{guard(rows, true)}};
  }

 private:
  [[nodiscard]] bool is_square() const { return queries_ == keys_ && op_.length == kAbsent; }
  [[nodiscard]] std::uint64_t minus_infinity() const {
    return q_.dtype == KBAY_F16 ? 0xfc00 : 0xff80;
  }

  [[nodiscard]] codegen::Launch make_bias() const {
    const kbay_tensor& mask = graph_.tensor(op_.mask);
    codegen::Chain chain;
    int value = chain.read({{op_.mask}, mask.dtype, mask.alignment});
    if (mask.dtype == KBAY_BOOL) {
      const int shown = chain.literal(q_.dtype, 0);
      value =
          chain.apply("where", q_.dtype, {value, shown, chain.literal(q_.dtype, minus_infinity())});
    } else if (mask.dtype == KBAY_BF16) {
      // cuDNN multiplies by log2(e), which would turn the lowest finite numbers into -inf.
      constexpr std::uint64_t kMinusTwoTo127 = 0xff00;
      const int hidden =
          chain.apply("eq", KBAY_BOOL, {value, chain.literal(q_.dtype, minus_infinity())});
      const int floored =
          chain.apply("maximum", q_.dtype, {value, chain.literal(q_.dtype, kMinusTwoTo127)});
      value = chain.apply("where", q_.dtype, {hidden, value, floored});
    }
    chain.write(value, {{}, q_.dtype, KBAY_BUFFER_ALIGNMENT});
    codegen::Loops loops;
    for (int axis = 0; axis < 4; ++axis)
      loops.push_back({bias_.shape[axis], {mask.strides[axis], bias_.strides[axis]}});
    return codegen::lower_map(chain, loops);
  }

  [[nodiscard]] codegen::Launch guard(const codegen::Loops& rows, bool is_after) const {
    const bool has_length = op_.length != kAbsent;
    codegen::Arguments arguments(codegen::needs_wide_index(rows));
    arguments.put_bits(has_length ? graph_.tensor(op_.length).strides[0] : 0);
    arguments.put_bits(minus_infinity());
    arguments.put_axes(rows, 4);
    for (const bool flag : {is_after, has_length, op_.mask != kAbsent, op_.causal})
      arguments.put(flag ? 1 : 0);
    arguments.put({queries_, keys_, graph_.tensor(op_.result).shape[3], counts_bytes_ / 4});
    return {{"kbay_attention_guard",
             "#define ENTRY kbay_attention_guard\n" + arguments.definitions(4) + texts::attention},
            codegen::divide_up(codegen::iterations(rows), codegen::kThreads),
            arguments.bytes(),
            {{has_length ? op_.length : op_.q},
             {is_after ? Binding::kWorkspace : Binding::kFault},
             is_after ? Binding{op_.result} : Binding{Binding::kWorkspace, bias_bytes_}}};
  }

  sdk::Graph graph_;
  sdk::Attention op_;
  const kbay_tensor& q_;
  Index queries_;
  Index keys_;
  kbay_tensor bias_{};
  Index bias_bytes_ = 0;
  Index counts_bytes_ = 0;  // size of each of the query-length and key-length buffers
};

class Guarded : public sdk::Kernel {
 public:
  Guarded(const Lowering& lowering, const kbay_step& step)
      : tensors_(step.graph->tensor_count),
        places_(lowering.places()),
        own_bytes_(lowering.own_bytes()),
        plan_(make_kernel(lowering.fusion(*step.target->device), step)),
        before_(lowering.before(), *step.target),
        after_(lowering.after(), *step.target) {}

  [[nodiscard]] Index workspace_bytes() const override {
    return own_bytes_ + plan_->workspace_bytes();
  }

  void run(const kbay_run& run) const override {
    std::vector<kbay_buffer> buffers(run.buffers, run.buffers + tensors_);
    for (const Binding& place : places_) buffers.push_back(place.in(run));
    before_.run(run);
    plan_->run({sizeof run,
                buffers.data(),
                Binding{Binding::kWorkspace, own_bytes_}.in(run),
                {},
                run.stream});
    after_.run(run);
  }

 private:
  int tensors_;
  std::vector<Binding> places_;
  Index own_bytes_;
  std::unique_ptr<sdk::Kernel> plan_;
  LoadedProgram before_;
  LoadedProgram after_;
};

}  // namespace

void propose_attention(const sdk::Proposal& proposal) {
  constexpr double kSlowdown = 1.5;  // relative to a matmul's FLOP rate; a guess
  const kbay_device_info& device = *proposal.target.device;
  if (const char* unsupported_reason = Lowering(proposal.graph).unsupported_reason(device))
    return proposal.decline(unsupported_reason);
  const sdk::Attention op(proposal.graph);
  RelayoutGraph relayout(proposal.graph);
  sdk::Offer offer = offer_on_aligned_rows(relayout, {op.q, op.k, op.v, op.result},
                                           kSlowdown * op.flops(proposal.graph), device);
  const Lowering lowering(relayout.graph());
  offer.notes = op.length == kAbsent ? 0U : unsigned{KBAY_NOTE_MAY_FAULT};
  offer.workspace_bytes = lowering.own_bytes();
  offer_configurations(proposal, lowering.fusion(device), offer);
}

std::unique_ptr<sdk::Kernel> build_attention(const kbay_step& step) {
  return std::make_unique<Guarded>(Lowering(sdk::Graph(*step.graph)), step);
}

}  // namespace kbay::cuda::cudnn
