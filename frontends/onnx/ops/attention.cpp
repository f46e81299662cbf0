#include "ops/attention.hpp"

#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

Value repeated_heads(const Value& x, std::int64_t heads) {
  const Shape s = sub_shape(x.shape(), 0, 4);
  return reshape(broadcast(unsqueeze(x, 2), {s[0], s[1], exact_quotient(heads, s[1]), s[2], s[3]}),
                 {s[0], heads, s[2], s[3]});
}

std::optional<Value> joined_mask(const AttentionCall& call) {
  if (!call.bias) return call.allowed;
  return call.allowed ? where(*call.allowed, *call.bias, -HUGE_VAL) : call.bias;
}

/// A mask that is shorter than the keys hides the rest.
Value padded_mask(const Value& mask, std::int64_t keys) {
  const Shape none(mask.shape().size(), 0);
  Shape after = none;
  if (after.empty()) return mask;
  after.back() = keys - mask.shape().back();
  if (after.back() <= 0) return mask;
  return pad(mask, none, after, "constant", mask.dtype() == DType::boolean ? 0 : -HUGE_VAL);
}

Results standard_attention(Node& node) {
  const bool is_merged = node.rank() == 3;
  const auto heads = [&](std::size_t input, std::string_view count) {
    return is_merged ? split_heads(node[input], node.size(count, 1)) : node[input];
  };
  AttentionCall call{heads(0, "q_num_heads"), heads(1, "kv_num_heads"), heads(2, "kv_num_heads")};
  if (node.has("scale")) call.scale = node.real("scale", 1);
  call.softcap = node.real("softcap", 0);
  const std::int64_t past = node.given(4) ? node.shape(4).at(2) : 0;
  if (node.given(4) || node.given(5)) {
    call.k = concat(node[4], call.k, 2);
    call.v = concat(node[5], call.v, 2);
  }
  const std::int64_t queries = call.q.shape().at(2);
  const std::int64_t keys = call.k.shape().at(2);
  if (node.given(3))
    call.add_mask(
        padded_mask(node.dtype(3) == DType::boolean ? node[3] : cast(node[3], node.dtype()), keys));
  Value offset = past;
  if (node.given(6)) {
    const Value lengths = along_axis(node[6], 0, 4);
    call.add_mask(node.positions(keys) < lengths);
    offset = lengths - queries;
  }
  const bool is_plainly_causal = node.flag("is_causal") && !node.given(6) &&
                                 past + queries == keys && call.softcap == 0 && !node.wants(3);
  if (node.flag("is_causal") && !is_plainly_causal) call.add_mask(call.key_lead(node, offset) <= 0);
  if (const std::int64_t reach = node.size("left_window_size", -1, -1); reach >= 0)
    call.add_mask(call.key_lead(node, offset) >= -reach);
  if (const std::int64_t reach = node.size("right_window_size", -1, -1); reach >= 0)
    call.add_mask(call.key_lead(node, offset) <= reach);
  const Value y = call.result(is_plainly_causal);
  Results results{is_merged ? merge_heads(y) : y, call.k, call.v};
  if (!node.wants(3)) return results;
  const std::int64_t stage = node.integer("qk_matmul_output_mode", 0);
  if ((stage == 1 || stage == 2) && node.opset() < 25)
    unsupported(
        "qk_matmul_output_mode={} is not supported before opset 25, because ONNX's releases "
        "disagree on its meaning",
        stage);
  results.push_back(cast(call.stages().at(stage), node.dtype()));
  return results;
}

Results rotary_embedding(Node& node) {
  const Value x = node.rank() == 3 ? split_heads(node[0], node.size("num_heads", 1)) : node[0];
  const std::int64_t width = node.size("rotary_embedding_dim", 0, 0);
  const auto table = [&](std::size_t input) {
    return slice(node.given(3) ? embedding(node[input], node[3]) : node[input], -1, 0,
                 (width > 0 ? width : x.shape().at(3)) / 2);
  };
  const Value y = rotated(x, table(1), table(2), node.flag("interleaved"));
  return node.rank() == 3 ? merge_heads(y) : y;
}

}  // namespace

Value split_heads(const Value& x, std::int64_t heads) {
  const Shape s = sub_shape(x.shape(), 0, 3);
  return permute(reshape(x, {s[0], s[1], heads, exact_quotient(s[2], heads)}), {0, 2, 1, 3});
}

Value merge_heads(const Value& x) {
  const Shape s = sub_shape(x.shape(), 0, 4);
  return reshape(permute(x, {0, 2, 1, 3}), {s[0], s[2], s[1] * s[3]});
}

Value rotated(const Value& x, const Value& cos, const Value& sin, bool interleaved) {
  return rotary(x, unsqueeze(cos, 1), unsqueeze(sin, 1), interleaved);
}

void AttentionCall::add_mask(const Value& mask) {
  if (mask.dtype() == DType::boolean) {
    allowed = allowed ? logical_and(*allowed, mask) : mask;
  } else {
    bias = bias ? *bias + mask : mask;
  }
}

Value AttentionCall::key_lead(const Node& node, const Value& offset) const {
  return node.positions(k.shape().at(2)) - (unsqueeze(node.positions(q.shape().at(2)), 1) + offset);
}

Values AttentionCall::stages() const {
  const Shape s = sub_shape(q.shape(), 0, 4);
  const Value scores = matmul(widened(q), transpose(widened(repeated_heads(k, s[1])))) *
                       scale.value_or(1 / std::sqrt(s[3]));
  const Value capped = softcap > 0 ? softcap * tanh(scores / softcap) : scores;
  Value masked = bias ? capped + *bias : capped;
  if (allowed) masked = where(*allowed, masked, -HUGE_VAL);
  return {scores, capped, masked, where(max(masked, {-1}, true) == -HUGE_VAL, 0, softmax(masked))};
}

Value AttentionCall::result(bool causal) const {
  if (softcap > 0)
    return matmul(cast(stages().back(), v.dtype()), repeated_heads(v, q.shape().at(1)));
  return attention(q, k, v, {joined_mask(*this), causal, scale});
}

Ops attention_ops() {
  return {{"Attention", 7,
           "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
           "right_window_size scale softcap softmax_precision",
           standard_attention},
          {"RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim", rotary_embedding}};
}

}  // namespace kbay::onnx
