#include "llama/checkpoint.hpp"

#include <cmath>
#include <numbers>

#include "llama/gguf.hpp"

namespace example::llama {
namespace {

std::int64_t size_in(const Json& json, const std::string& key, const Json& otherwise = {}) {
  const Json& size = json.contains(key) && !json[key].is_null() ? json[key] : otherwise;
  if (!size.is_number_integer() || size < 1 || size > (1 << 24))
    refuse("the model's " + key + " has to be a whole number from 1 to 2^24");
  return size;
}

/// The share of a pair's frequency that RoPE scaling divides by its factor.
double scaled_share(const Json& rope, const std::string& kind, double pair, double width,
                    double base) {
  constexpr double kTurn = 2 * std::numbers::pi;
  // Dynamic scaling starts only past max_position_embeddings, which is our limit.
  if (kind == "default" || kind == "dynamic") return 0;
  if (kind == "linear") return 1;
  if (kind != "llama3" &&
      (kind != "yarn" || rope.contains("mscale") || !rope.value("truncate", true)))
    refuse("this RoPE scaling is not supported: " + rope.dump());
  const double trained = rope.at("original_max_position_embeddings");
  if (kind == "llama3") {
    const double turns = trained / kTurn / std::pow(base, 2 * pair / width);
    const double high = rope.at("high_freq_factor");
    return std::clamp((high - turns) / (high - rope.at("low_freq_factor").get<double>()), 0.0, 1.0);
  }
  const auto pair_with = [&](double turns) {
    return width * std::log(trained / (turns * kTurn)) / (2 * std::log(base));
  };
  const double first = std::max(std::floor(pair_with(rope.value("beta_fast", 32.0))), 0.0);
  const double last = std::min(std::ceil(pair_with(rope.value("beta_slow", 1.0))), width - 1);
  return std::clamp((pair - first) / std::max(last - first, 1e-3), 0.0, 1.0);
}

}  // namespace

Config::Config(const Json& json)
    : vocabulary(size_in(json, "vocab_size")),
      positions(size_in(json, "max_position_embeddings")),
      layers(size_in(json, "num_hidden_layers")),
      heads(size_in(json, "num_attention_heads")),
      key_heads(size_in(json, "num_key_value_heads", heads)),
      head_width(size_in(json, "head_dim", size_in(json, "hidden_size") / heads)),
      eps(json.value("rms_norm_eps", 1e-6)) {
  if (json.value("hidden_act", "silu") != "silu") refuse("the model's hidden_act is not silu");
  if (json.value("use_sliding_window", false)) refuse("a sliding window is not supported");
  for (const Json& token : json.value("eos_token_id", Json())) end_tokens.push_back(token);
  if (json.value("bos_token_id", Json()).is_number()) start_token = json["bos_token_id"];

  // transformers 5 writes rope_parameters in place of rope_scaling, but prefers the latter.
  Json rope = {{"rope_theta", json.value("rope_theta", 1e4)},
               {"original_max_position_embeddings", positions}};
  const char* key = json.value("rope_scaling", Json()).empty() ? "rope_parameters" : "rope_scaling";
  if (json.value(key, Json()).is_object()) rope.merge_patch(json[key]);
  if (rope.value("partial_rotary_factor", json.value("partial_rotary_factor", 1.0)) != 1)
    refuse("RoPE on a part of each head is not supported");
  const std::string kind = rope.value("rope_type", rope.value("type", "default"));
  const double base = rope.at("rope_theta");
  const double factor = kind == "default" ? 1 : rope.value("factor", 0.0);
  if (!(factor > 0 && base > 0))
    refuse("RoPE needs a positive rope_theta, and its scaling a positive factor: " + rope.dump());
  const auto width = static_cast<double>(head_width);
  for (std::int64_t index = 0; index < head_width / 2; ++index) {
    const auto pair = static_cast<double>(index);
    const double share = scaled_share(rope, kind, pair, width, base);
    frequencies.push_back(
        static_cast<float>(std::pow(base, -2 * pair / width) * (1 - share + share / factor)));
  }
  if (kind == "yarn")
    rope_gain = rope.value("attention_factor", 1 + std::log(std::max(factor, 1.0)) / 10);
}

Checkpoint load_checkpoint(const Path& path) {
  if (is_gguf(path)) return load_gguf(path);
  if (std::filesystem::is_regular_file(path))
    refuse("'" + path.string() + "' is neither a model's folder nor a .gguf file");
  return {read_json(path / "config.json",
                    [](const Json& json) {
                      require_known_architecture(json.value("model_type", ""));
                      return Config(json);
                    }),
          kbay::map_tensors(weights_file(path))};
}

void require_known_architecture(const std::string& name) {
  if (name != "llama" && name != "qwen2")
    refuse("the architecture is '" + name + "', and not llama or qwen2");
}

}  // namespace example::llama
