#include "gpt2/model.hpp"

#include <cmath>
#include <numeric>

namespace example::gpt2 {

using namespace kbay;

namespace {

class Builder {
 public:
  Builder(const Config& config, const Pass& pass, DType precision)
      : config_(config), pass_(pass), precision_(precision) {}

  Graph build() {
    const Value ids = graph_.input("ids", {DType::i64, {pass_.batch, pass_.tokens}});
    positions_ = graph_.input("positions", {DType::i64, {pass_.tokens}});
    length_ = slice(positions_, 0, -1) + 1;
    const Value words = weight("wte.weight", {config_.vocabulary, config_.width}, precision_);
    const Value places = weight("wpe.weight", {config_.positions, config_.width}, DType::f32);

    Value x = embedding(words, ids) + embedding(places, positions_);
    for (std::int64_t layer = 0; layer < config_.layers; ++layer) {
      const std::string name = "h." + std::to_string(layer) + ".";
      x = x + attend(name + "attn", norm(name + "ln_1", x), layer);
      const Value inner = linear(name + "mlp.c_fc", norm(name + "ln_2", x), config_.inner_width);
      x = x + linear(name + "mlp.c_proj", config_.activation(inner), config_.width);
    }
    if (pass_.capacity > 0) x = slice(x, 1, -1);
    const Value head =
        config_.ties_embeddings ? words : weight("lm_head.weight", words.shape(), precision_);
    graph_.output("logits", cast(matmul(norm("ln_f", x), transpose(head)), DType::f32));
    return graph_;
  }

 private:
  Value weight(const std::string& name, const Shape& shape, DType dtype) {
    return graph_.input(name, {.dtype = dtype, .shape = shape, .constant = true});
  }

  Value linear(const std::string& name, const Value& x, std::int64_t outputs) {
    const Value matrix = weight(name + ".weight", {x.shape().back(), outputs}, precision_);
    return matmul(x, matrix) + weight(name + ".bias", {outputs}, precision_);
  }

  Value norm(const std::string& name, const Value& x) {
    const Value scale = weight(name + ".weight", {config_.width}, DType::f32);
    const Value bias = weight(name + ".bias", {config_.width}, DType::f32);
    return cast(layer_norm(x, scale, bias, config_.eps), precision_);
  }

  /// Writes the new keys or values into the KV cache in place, and returns the whole cache.
  Value update_kv_cache(const std::string& name, const Value& fresh) {
    Shape shape = fresh.shape();
    shape[2] = pass_.capacity;
    const Value cache = graph_.input(name, {precision_, shape});
    return overwrite(cache, index_copy(cache, positions_, fresh, 2));
  }

  Value attend(const std::string& name, const Value& x, std::int64_t layer) {
    auto [q, k, v] = split_heads(linear(name + ".c_attn", x, 3 * config_.width), config_.heads);
    AttentionOptions options{.causal = true, .scale = config_.attention_scale(layer)};
    if (pass_.capacity > 0) {
      k = update_kv_cache(name + ".keys", k);
      v = update_kv_cache(name + ".values", v);
      options.length = length_;
    }
    return linear(name + ".c_proj", merge_heads(attention(q, k, v, options)), config_.width);
  }

  const Config& config_;
  Pass pass_;
  DType precision_;
  Graph graph_;
  Value positions_;
  Value length_;
};

std::int64_t size_in(const Json& json, const std::string& key, std::int64_t otherwise) {
  if (!json.contains(key) || json[key].is_null()) return otherwise;
  if (!json[key].is_number_integer() || json[key] < 1 || json[key] > (1 << 24))
    refuse("config.json: " + key + " has to be a whole number from 1 to 2^24");
  return json[key];
}

}  // namespace

// The defaults are those of the smallest model.
Config::Config(const Json& json)
    : vocabulary(size_in(json, "vocab_size", 50257)),
      positions(size_in(json, "n_positions", 1024)),
      width(size_in(json, "n_embd", 768)),
      inner_width(size_in(json, "n_inner", 4 * width)),
      heads(size_in(json, "n_head", 12)),
      layers(size_in(json, "n_layer", 12)),
      eps(json.value("layer_norm_epsilon", 1e-5)),
      scales_by_width(json.value("scale_attn_weights", true)),
      scales_by_layer(json.value("scale_attn_by_inverse_layer_idx", false)),
      ties_embeddings(json.value("tie_word_embeddings", true)) {
  if (json.value("model_type", "gpt2") != "gpt2")
    refuse("config.json: the model_type is " + json["model_type"].dump() + ", and not gpt2");
  for (const Json& token : json.value("eos_token_id", Json())) end_tokens.push_back(token);
  if (width % heads != 0) refuse("config.json: n_embd is not a multiple of n_head");
  const std::map<std::string, decltype(activation)> known{
      {"gelu_new", gelu_tanh}, {"gelu_fast", gelu_tanh}, {"gelu_pytorch_tanh", gelu_tanh},
      {"gelu", gelu},          {"relu", relu},           {"silu", silu},
      {"swish", silu}};
  const std::string name = json.value("activation_function", "gelu_new");
  if (!known.contains(name))
    refuse("config.json: the activation_function '" + name + "' is not supported");
  activation = known.at(name);
}

double Config::attention_scale(std::int64_t layer) const {
  const std::int64_t head_width = width / heads;
  return (scales_by_width ? 1 / std::sqrt(static_cast<double>(head_width)) : 1) /
         static_cast<double>(scales_by_layer ? layer + 1 : 1);
}

std::array<Value, 3> split_heads(const Value& all, std::int64_t heads) {
  const Shape shape = all.shape();
  const std::int64_t width = shape[2] / 3;
  const auto part = [&](std::int64_t index) {
    const Value own = slice(all, -1, index * width, (index + 1) * width);
    return permute(reshape(own, {shape[0], shape[1], heads, width / heads}), {0, 2, 1, 3});
  };
  return {part(0), part(1), part(2)};
}

Value merge_heads(const Value& x) {
  const Shape shape = x.shape();
  return reshape(permute(x, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

Graph build(const Config& config, const Pass& pass, DType precision) {
  return Builder(config, pass, precision).build();
}

NamedTensors load_weights(const Path& folder, const std::string& only) {
  constexpr std::string_view kPrefix = "transformer.";
  const auto bare = [&](const std::string& name) {
    return name.substr(name.starts_with(kPrefix) ? kPrefix.size() : 0);
  };
  const auto is_wanted = [&](const std::string& name) {
    return only.empty() || bare(name) == only;
  };
  NamedTensors weights;
  for (const auto& [name, tensor] : load_tensors(weights_file(folder), is_wanted))
    weights[bare(name)] = tensor;
  return weights;
}

NamedTensors inputs_at(std::int64_t position, const Tensor& ids) {
  std::vector<std::int64_t> positions(ids.shape()[1]);
  std::iota(positions.begin(), positions.end(), position);
  return {{"ids", ids}, {"positions", Tensor::from(positions, {std::ssize(positions)})}};
}

}  // namespace example::gpt2
