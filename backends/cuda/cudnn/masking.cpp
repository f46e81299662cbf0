#include "masking.hpp"

#include <fmt/format.h>

#include <bit>
#include <climits>
#include <codegen/formulas.hpp>
#include <codegen/lower_chain.hpp>
#include <utility>

#include "heads.hpp"
#include "texts.hpp"

namespace kbay::cuda::cudnn {

using codegen::Binding;
using codegen::Index;
using sdk::kAbsent;

Masking::Masking(const sdk::Graph& graph, const sdk::Attention& op)
    : graph_(graph),
      op_(op),
      q_(graph.tensor(op.q)),
      queries_(q_.shape[2]),
      keys_(graph.tensor(op.k).shape[2]) {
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

const char* Masking::unsupported_reason() const {
  if (op_.mask != kAbsent && bias_.dtype == KBAY_F32)
    return "it would round an f32 mask to a half type";
  if (bias_bytes_ / 2 > INT_MAX) return "it takes no mask of 2^31 elements or more";
  if (op_.causal && queries_ > keys_) return "it takes no causal mask with more queries than keys";
  return op_.mask != kAbsent && is_causal_from_last()
             ? "it joins a mask to a causal one only for as many queries as keys"
             : nullptr;
}

codegen::Program Masking::before() const {
  codegen::Program program;
  if (op_.mask != kAbsent) program.launches.push_back(make_bias());
  if (op_.length == kAbsent) return program;
  codegen::Launch& launch =
      program.launches.emplace_back(guard({{q_.shape[0], {0, 0, 0, 1, 0, 0}}}, false, {}));
  launch.buffers = {{op_.length}, {Binding::kFault}, query_counts(), {}, {op_.q}, {op_.k}};
  return program;
}

codegen::Program Masking::after(Binding result, const kbay_tensor& layout,
                                const std::optional<Statistics>& statistics) const {
  codegen::Loops rows;
  for (int axis = 2; axis >= 0; --axis) {
    rows.push_back({q_.shape[axis],
                    {layout.strides[axis], bias_.shape[axis] > 1 ? bias_.strides[axis] : 0,
                     q_.strides[axis], axis == 0 ? 1 : 0, axis == 1 ? 1 : 0, axis == 2 ? 1 : 0}});
  }
  codegen::Launch launch = guard(rows, true, statistics);
  launch.buffers = {{op_.length == kAbsent ? op_.q : op_.length}, {},      result,
                    statistics ? statistics->place : result,      {op_.q}, {op_.k}};
  return {{launch}};
}

codegen::Launch Masking::make_bias() const {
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

codegen::Launch Masking::guard(const codegen::Loops& rows, bool is_after,
                               const std::optional<Statistics>& statistics) const {
  constexpr std::size_t kOperands = 6;
  const kbay_tensor& k = graph_.tensor(op_.k);
  const bool has_length = op_.length != kAbsent;
  codegen::Arguments arguments(codegen::needs_wide_index(rows));
  arguments.put_bits(has_length ? graph_.tensor(op_.length).strides[0] : 0);
  for (int axis = 0; axis < 3; ++axis) arguments.put_bits(k.strides[axis]);
  arguments.put_bits(std::bit_cast<std::uint32_t>(statistics ? statistics->if_empty : 0.0F));
  arguments.put_axes(rows, kOperands);
  for (const bool flag :
       {is_after, has_length, op_.mask != kAbsent, op_.causal, statistics.has_value()})
    arguments.put(flag ? 1 : 0);
  arguments.put({queries_, keys_, q_.shape[1] / k.shape[1], q_.shape[3],
                 graph_.tensor(op_.v).shape[3], counts_bytes_ / 4});
  return {{"kbay_attention_guard",
           fmt::format("#define ENTRY kbay_attention_guard\n#define DECODE from_{}\n{}{}",
                       codegen::name_of(q_.dtype), arguments.definitions(kOperands),
                       texts::attention_guard)},
          codegen::divide_up(codegen::iterations(rows), codegen::kThreads),
          arguments.bytes()};
}

}  // namespace kbay::cuda::cudnn
