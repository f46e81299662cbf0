// The fused ops that ONNX Runtime's transformer optimizer writes, in the domain com.microsoft.
#include "ops/attention.hpp"
#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

void require_default(const Node& node, std::string_view attribute, std::int64_t usual = 0) {
  if (node.integer(attribute, usual) != usual)
    unsupported("{}={} is not supported", attribute, node.integer(attribute));
}

AttentionCall scaled_call(const Node& node, const Value& q, const Value& k, const Value& v) {
  const double scale = node.real("scale", 0);
  return {q, k, v, scale == 0 ? std::nullopt : std::optional(scale)};
}

/// An integer mask: a length for each sequence, or ends and then starts, or a flag for each key.
void add_padding_mask(const Node& node, std::size_t input, AttentionCall& call) {
  if (!node.given(input)) return;
  const std::int64_t batch = call.q.shape()[0];
  const Value keys = node.positions(call.k.shape()[2]);
  const auto bounds = [&](std::int64_t part) {
    return along_axis(slice(node[input], 0, part * batch, (part + 1) * batch), 0, 4);
  };
  Value is_valid;
  if (node.shape(input) == Shape{batch}) {
    is_valid = keys < bounds(0);
  } else if (node.shape(input) == Shape{2 * batch}) {
    is_valid = logical_and(keys < bounds(0), keys >= bounds(1));
  } else if (node.rank(input) == 2 || node.rank(input) == 3) {
    is_valid = unsqueeze(node.rank(input) == 2 ? unsqueeze(node[input], 1) : node[input], 1) > 0;
  } else {
    unsupported("a mask of shape {} is not supported", node.shape(input));
  }
  call.add_mask(cast(where(is_valid, 0, node.real("mask_filter_value", -10000)), call.q.dtype()));
}

/// `projected` holds the queries, keys and values on its last axis, in parts of the given sizes.
AttentionCall unpacked_call(const Node& node, const Value& projected, const Shape& sizes,
                            std::int64_t heads, std::int64_t shared_heads) {
  const Values parts = split(projected, sizes, 2);
  return scaled_call(node, split_heads(parts.at(0), heads), split_heads(parts.at(1), shared_heads),
                     split_heads(parts.at(2), shared_heads));
}

Results projecting_attention(Node& node) {
  require_default(node, "do_rotary");
  require_default(node, "past_present_share_buffer");
  const std::int64_t heads = node.size("num_heads", 1);
  const Value projected =
      node.given(2) ? matmul(node[0], node[1]) + node[2] : matmul(node[0], node[1]);
  const Shape sizes = node.has("qkv_hidden_sizes")
                          ? node.get<Shape>("qkv_hidden_sizes")
                          : Shape(3, exact_quotient(node.shape(1).at(1), 3));
  AttentionCall call = unpacked_call(node, projected, sizes, heads, heads);
  if (node.given(4)) {
    call.k = concat(element_at(node[4], 0, 0), call.k, 2);
    call.v = concat(element_at(node[4], 0, 1), call.v, 2);
  }
  add_padding_mask(node, 3, call);
  if (node.given(5)) call.add_mask(node[5]);
  const Value y = merge_heads(call.result(node.flag("unidirectional")));
  if (!node.wants(1)) return y;
  return {y, concat(unsqueeze(call.k, 0), unsqueeze(call.v, 0))};
}

Results multi_head_attention(Node& node) {
  const std::int64_t heads = node.size("num_heads", 1);
  std::int64_t bias_used = 0;
  const auto operand = [&](std::size_t which) {
    // Keys and values may be packed into the input before them, as [B,S,H,parts,D].
    const std::size_t holder = node.given(which) ? which : (node.given(1) ? 1 : 0);
    if (node.rank(holder) == 4 && holder > 0) return node[holder];
    Value x = node.rank(holder) == 5
                  ? permute(element_at(node[holder], 3, static_cast<std::int64_t>(which - holder)),
                            {0, 2, 1, 3})
                  : split_heads(node[which], heads);
    if (!node.given(3)) return x;
    const std::int64_t start = std::exchange(bias_used, bias_used + heads * x.shape()[3]);
    return x + reshape(slice(node[3], 0, start, bias_used), {heads, 1, -1});
  };
  const Values operands{operand(0), operand(1), operand(2)};
  AttentionCall call = scaled_call(node, operands[0], operands[1], operands[2]);
  if (node.given(6) || node.given(7)) {
    call.k = concat(node[6], call.k, 2);
    call.v = concat(node[7], call.v, 2);
  }
  add_padding_mask(node, 4, call);
  if (node.given(5)) call.add_mask(node[5]);
  if (node.flag("unidirectional") && operands[0].shape()[2] != operands[1].shape()[2])
    unsupported("unidirectional with unequal numbers of queries and new keys is not supported");
  return {merge_heads(call.result(node.flag("unidirectional"))), call.k, call.v};
}

/// The cache has room for `total_sequence_length` keys or more, and each sequence's new keys follow
/// its own earlier ones. A first prompt is padded on the right.
Results group_query_attention(Node& node) {
  require_default(node, "qk_output");
  require_default(node, "causal", 1);
  if (node.integer("smooth_softmax", 0) > 0) unsupported("smooth_softmax is not supported");
  const std::int64_t heads = node.size("num_heads", 1);
  const std::int64_t shared = node.size("kv_num_heads", 1);
  const std::int64_t width = node.shape().at(2) / (heads + 2 * shared);
  AttentionCall call =
      node.given(1) ? scaled_call(node, split_heads(node[0], heads), split_heads(node[1], shared),
                                  split_heads(node[2], shared))
                    : unpacked_call(node, node[0], {heads * width, shared * width, shared * width},
                                    heads, shared);
  call.softcap = node.real("softcap", 0);
  const std::int64_t queries = node.shape()[1];
  const std::int64_t total = bounded("total_sequence_length", node.integers(6).at(0), queries);
  const Value lengths = cast(flattened(node[5]), DType::i64) + 1;
  const Value past =
      total == queries ? zeros(node.graph(), lengths.shape(), DType::i64) : lengths - queries;
  const Value places = unsqueeze(past, 1) + node.positions(queries);
  if (node.flag("do_rotary")) {
    const Value ids = node.given(9) && total > queries
                          ? node[9]
                          : (node.given(9) ? slice(flattened(node[9]), 0, 0, 1) + places : places);
    for (Value* const x : {&call.q, &call.k})
      *x = rotated(*x, embedding(node[7], ids), embedding(node[8], ids),
                   node.flag("rotary_interleaved"));
  }
  const auto appended = [&](std::size_t input, const Value& fresh) {
    const Value cache = node.given(input) ? node[input] : slice(fresh, 2, 0, 0);
    const std::int64_t growth = std::max<std::int64_t>(total - cache.shape().at(2), 0);
    return index_copy(pad(cache, {0, 0, 0, 0}, {0, 0, growth, 0}), places, fresh, 2);
  };
  const Value keys = appended(3, call.k);
  const Value values = appended(4, call.v);
  call.k = slice(keys, 2, 0, total);
  call.v = slice(values, 2, 0, total);
  const std::int64_t window = node.size("local_window_size", -1, -1);
  if (window < 0 && call.softcap == 0 && !node.given(10))
    return {merge_heads(attention(call.q, call.k, call.v,
                                  {.causal = true, .scale = call.scale, .length = past + queries})),
            keys, values};
  const Value lead = call.key_lead(node, along_axis(past, 0, 4));
  call.add_mask(window < 0 ? lead <= 0 : logical_and(lead <= 0, lead > -window));
  if (node.given(10)) call.add_mask(slice(node[10], -1, 0, total));
  return {merge_heads(call.result()), keys, values};
}

Results cached_rotary_embedding(Node& node) {
  require_default(node, "is_packed_batching");
  if (node.real("scale", 1) != 1) unsupported("a scale other than 1 is not supported");
  const std::int64_t width = node.size("rotary_embedding_dim", 0, 0);
  const std::int64_t pairs = width > 0 ? width / 2 : node.shape(2).at(1);
  const std::int64_t heads = node.size("num_heads", 0, 0);
  const Value x =
      node.rank() == 3
          ? split_heads(node[0], heads > 0 ? heads : exact_quotient(node.shape()[2], 2 * pairs))
          : node[0];
  // A single id is the position of the first token.
  const Value ids = product(node.shape(1)) == 1
                        ? reshape(node[1], {1, 1}) + node.positions(x.shape().at(2))
                        : node[1];
  const auto table = [&](std::size_t input) {
    return slice(embedding(node[input], ids), -1, 0, pairs);
  };
  const Value y = rotated(x, table(2), table(3), node.flag("interleaved"));
  return node.rank() == 3 ? merge_heads(y) : y;
}

Results skip_norm(Node& node) {
  const bool centres = node.instruction.op->name.ends_with("SkipLayerNormalization");
  const std::size_t bias = centres ? 4 : 3;
  const Value total = (node.given(bias) ? node[0] + node[bias] : node[0]) + node[1];
  const double epsilon = node.real("epsilon", 1e-12F);
  if (node.wants(1) || node.wants(2))
    unsupported("its statistics, which are for training, are not supported");
  return {centres ? layer_norm(total, node[2], node.optional(3), epsilon)
                  : rms_norm(total, node[2], epsilon),
          {},
          {},
          total};
}

Results embed_and_normalize(Node& node) {
  const auto rows = [&](std::size_t table, const Value& ids) {
    return cast(embedding(node.stored(table), ids), node.dtype(table));
  };
  Value total =
      rows(2, node[0]) + rows(3, node.given(8) ? node[8] : node.positions(node.shape().at(1)));
  if (node.given(1)) total = total + rows(4, node[1]);
  const Value lengths = node.given(7) ? cast(sum(node[7] == 1, {1}), DType::i32)
                                      : zeros(node.graph(), {node.shape().at(0)}, DType::i32);
  return {layer_norm(total, node[5], node[6], node.real("epsilon", 1e-12F)), lengths, total};
}

Results fused_matmul(Node& node) {
  require_default(node, "transBatchA");
  require_default(node, "transBatchB");
  const auto operand = [&](std::size_t input, std::string_view flag) {
    return node.flag(flag) && node.rank(input) > 1 ? transpose(node[input]) : node[input];
  };
  const Value y = matmul(operand(0, "transA"), operand(1, "transB"));
  return node.real("alpha", 1) == 1 ? y : y * node.real("alpha", 1);
}

}  // namespace

Ops microsoft_ops() {
  using N = Node&;
  const std::string attending = "mask_filter_value num_heads scale unidirectional ";
  return {
      {"com.microsoft.Attention", 6,
       attending + "do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim",
       projecting_attention, kHasWeights},
      {"com.microsoft.BiasGelu", 2, "", [](N node) { return gelu(node[0] + node[1]); }},
      {"com.microsoft.EmbedLayerNormalization", 9, "epsilon mask_index_type", embed_and_normalize},
      {"com.microsoft.FastGelu", 2, "",
       [](N node) { return gelu_tanh(node.given(1) ? node[0] + node[1] : node[0]); }},
      {"com.microsoft.FusedMatMul", 2, "alpha transA transB transBatchA transBatchB", fused_matmul,
       kHasWeights},
      {"com.microsoft.Gelu", 1, "", [](N node) { return gelu(node[0]); }},
      {"com.microsoft.GroupQueryAttention", 11,
       "causal do_rotary kv_num_heads local_window_size num_heads qk_output rotary_interleaved "
       "scale smooth_softmax softcap",
       group_query_attention},
      {"com.microsoft.MultiHeadAttention", 8, attending, multi_head_attention},
      {"com.microsoft.QuickGelu", 1, "alpha",
       [](N node) { return node[0] * sigmoid(node.real("alpha", 1.702F) * node[0]); }},
      {"com.microsoft.RotaryEmbedding", 4,
       "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
       cached_rotary_embedding},
      {"com.microsoft.SkipLayerNormalization", 5, "epsilon", skip_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", 4, "epsilon", skip_norm}};
}

}  // namespace kbay::onnx
