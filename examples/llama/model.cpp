#include "llama/model.hpp"

namespace example::llama {

using namespace kbay;

namespace {

class Builder {
 public:
  Builder(const Checkpoint& checkpoint, const Pass& pass, const Storage& storage)
      : config_(checkpoint.config), weights_(checkpoint.weights), pass_(pass), storage_(storage) {}

  Graph build() {
    const Value ids = graph_.input("ids", {DType::i64, {pass_.batch, pass_.tokens}});
    positions_ = graph_.input("positions", {DType::i64, {pass_.batch, pass_.tokens}});
    length_ = squeeze(slice(positions_, 1, -1), {1}) + 1;
    const Value angles = reshape(cast(positions_, DType::f32), {pass_.batch, 1, pass_.tokens, 1}) *
                         list("frequencies");
    cos_ = cast(cos(angles) * config_.rope_gain, storage_.precision);
    sin_ = cast(sin(angles) * config_.rope_gain, storage_.precision);

    const Value words = matrix("model.embed_tokens.weight");
    if (words.shape().empty() || words.shape()[0] != config_.vocabulary)
      refuse("the model's vocab_size does not fit its embedding");
    Value x = cast(embedding(words, ids), DType::f32);
    for (std::int64_t layer = 0; layer < config_.layers; ++layer) {
      const std::string name = "model.layers." + std::to_string(layer) + ".";
      const ErrorScope scope(name);
      x = x + attend(name + "self_attn.", norm(name + "input_layernorm", x));
      if (layer + 1 == config_.layers && pass_.capacity > 0 && pass_.tokens > 1) x = last_tokens(x);
      x = x + feed_forward(name + "mlp.", norm(name + "post_attention_layernorm", x));
    }
    const Value head = weights_.contains("lm_head.weight") ? matrix("lm_head.weight") : words;
    graph_.output("logits", cast(product(norm("model.norm", x), head), DType::f32));
    return graph_;
  }

 private:
  Value attend(const std::string& name, const Value& x) {
    const auto heads = [&](const std::string& part, std::int64_t count) {
      const Value all = linear(name + part, x);
      if (all.shape().back() != count * config_.head_width)
        refuse("the model's numbers of heads and head_dim do not fit '" + name + part + "'");
      return permute(reshape(all, {pass_.batch, pass_.tokens, count, config_.head_width}),
                     {0, 2, 1, 3});
    };
    const Value q = rotary(heads("q_proj", config_.heads), cos_, sin_, config_.interleaves_pairs);
    Value k = rotary(heads("k_proj", config_.key_heads), cos_, sin_, config_.interleaves_pairs);
    Value v = heads("v_proj", config_.key_heads);
    AttentionOptions options{.causal = true};
    if (pass_.capacity > 0) {
      k = update_kv_cache(name + "keys", k);
      v = update_kv_cache(name + "values", v);
      options.length = length_;
    }
    const Value mixed = permute(attention(q, k, v, options), {0, 2, 1, 3});
    return linear(name + "o_proj", reshape(mixed, {pass_.batch, pass_.tokens, -1}));
  }

  Value feed_forward(const std::string& name, const Value& x) {
    const Value gate = silu(linear(name + "gate_proj", x));
    return linear(name + "down_proj", gate * linear(name + "up_proj", x));
  }

  /// Writes each sequence's new rows at its own positions, in place, and returns the whole cache.
  Value update_kv_cache(const std::string& name, const Value& fresh) {
    Shape shape = fresh.shape();
    shape[2] = pass_.capacity;
    const Value cache = graph_.input(name, {storage_.precision, shape});
    return overwrite(
        cache,
        index_copy(cache, pass_.batch == 1 ? squeeze(positions_, {0}) : positions_, fresh, 2));
  }

  Value last_tokens(const Value& x) {
    const Value last = graph_.input("last", {DType::i64, {pass_.batch}});
    const Value rows = last + arange(graph_, 0, pass_.batch) * pass_.tokens;
    return unsqueeze(index_select(reshape(x, {-1, x.shape()[2]}), rows), 1);
  }

  Value norm(const std::string& name, const Value& x) {
    return cast(rms_norm(x, list(name + ".weight"), config_.eps), storage_.precision);
  }

  Value linear(const std::string& name, const Value& x) {
    const Value y = product(x, matrix(name + ".weight"));
    return cast(weights_.contains(name + ".bias") ? y + cast(list(name + ".bias"), y.dtype()) : y,
                storage_.precision);
  }

  /// Quantized weights count as f32.
  static Value product(const Value& x, const Value& weights) {
    return matmul(weights.dtype() == DType::f32 ? cast(x, DType::f32) : x, transpose(weights));
  }

  Value matrix(const std::string& name) {
    TensorSpec spec = stored(name);
    if (spec.format == BlockFormat::none && storage_.precision != DType::f32)
      spec.dtype = storage_.precision;
    return graph_.input(name, spec);
  }

  Value list(const std::string& name) {
    return graph_.input(name, {.dtype = DType::f32,
                               .shape = value_shape(stored(name)),
                               .alignment = stored(name).alignment,
                               .constant = true});
  }

  [[nodiscard]] TensorSpec stored(const std::string& name) const {
    if (!weights_.contains(name)) refuse("the weights have no tensor '" + name + "'");
    TensorSpec spec = weights_.at(name).spec();
    spec.alignment = storage_.is_mapped ? 1 : 0;
    spec.constant = true;
    return spec;
  }

  const Config& config_;
  const NamedTensors& weights_;
  Pass pass_;
  Storage storage_;
  Graph graph_;
  Value positions_;
  Value length_;
  Value cos_;
  Value sin_;
};

}  // namespace

Graph build(const Checkpoint& checkpoint, const Pass& pass, const Storage& storage) {
  return Builder(checkpoint, pass, storage).build();
}

}  // namespace example::llama
