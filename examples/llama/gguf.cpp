#include "llama/gguf.hpp"

namespace example::llama {
namespace {

using Pairs = std::initializer_list<std::pair<std::string, std::string>>;

/// Passes the metadata to `read`. The tokenizer's long lists are left out unless it `has_lists`.
template <class Read>
auto read_metadata(const Path& path, bool has_lists, Read read) try {
  return read(Json::parse(kbay::gguf_metadata(path, [&](const std::string& key) {
    return has_lists || !key.starts_with("tokenizer.") || key.ends_with("_id");
  })));
} catch (const Json::exception& error) {
  refuse("cannot read '" + path.string() + "': " + error.what());
}

std::string hugging_face_name(std::string name) {
  for (const auto& [theirs, ours] : Pairs{{"token_embd.", "model.embed_tokens."},
                                          {"output_norm.", "model.norm."},
                                          {"blk.", "model.layers."},
                                          {"attn_norm.", "input_layernorm."},
                                          {"ffn_norm.", "post_attention_layernorm."},
                                          {"attn_q.", "self_attn.q_proj."},
                                          {"attn_k.", "self_attn.k_proj."},
                                          {"attn_v.", "self_attn.v_proj."},
                                          {"attn_output.", "self_attn.o_proj."},
                                          {"ffn_gate.", "mlp.gate_proj."},
                                          {"ffn_up.", "mlp.up_proj."},
                                          {"ffn_down.", "mlp.down_proj."},
                                          {"output.", "lm_head."}}) {
    if (const std::size_t at = name.find(theirs); at != std::string::npos)
      name.replace(at, theirs.size(), ours);
  }
  return name;
}

Json config_json(const Json& metadata, const std::string& architecture) {
  Json config = {{"rope_scaling", Json::object()}, {"eos_token_id", Json::array()}};
  for (const auto& [theirs, ours] : Pairs{{"context_length", "/max_position_embeddings"},
                                          {"block_count", "/num_hidden_layers"},
                                          {"embedding_length", "/hidden_size"},
                                          {"attention.head_count", "/num_attention_heads"},
                                          {"attention.head_count_kv", "/num_key_value_heads"},
                                          {"attention.key_length", "/head_dim"},
                                          {"attention.layer_norm_rms_epsilon", "/rms_norm_eps"},
                                          {"rope.freq_base", "/rope_theta"},
                                          {"rope.scaling.type", "/rope_scaling/type"},
                                          {"rope.scale_linear", "/rope_scaling/factor"},
                                          {"rope.scaling.factor", "/rope_scaling/factor"},
                                          {"rope.scaling.original_context_length",
                                           "/rope_scaling/original_max_position_embeddings"}}) {
    if (const auto found = metadata.find(architecture + "." + theirs); found != metadata.end())
      config[Json::json_pointer(ours)] = *found;
  }
  // As in llama.cpp, scaling is linear by default, and a factor of 0 means none.
  Json& scaling = config["rope_scaling"];
  scaling.emplace("type", "linear");
  if (scaling["type"] == "none" || scaling.value("factor", 0.0) == 0) config.erase("rope_scaling");
  const double window = metadata.value(architecture + ".attention.sliding_window", 0.0);
  config["use_sliding_window"] =
      window > 0 && window < config.value("max_position_embeddings", 0.0);
  config["bos_token_id"] = metadata.value("tokenizer.ggml.bos_token_id", Json());
  for (const char* key : {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id"}) {
    if (metadata.contains(key)) config["eos_token_id"].push_back(metadata[key]);
  }
  return config;
}

Json pre_tokenizer(const std::string& name) {
  const auto with_digits = [](const std::string& digits) {
    return Json{{"type", "Split"},
                {"behavior", "Isolated"},
                {"pattern",
                 {{"Regex", R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)" + digits +
                                R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"}}}};
  };
  Json words = {{"type", "ByteLevel"}};
  if (name == "llama-bpe") return with_digits("\\p{N}{1,3}");
  if (name == "qwen2") return with_digits("\\p{N}");
  if (name == "gpt-2") return words;
  if (name != "smollm") refuse("the pre-tokenizer '" + name + "' is not supported");
  return {{"type", "Sequence"},
          {"pretokenizers", {{{"type", "Digits"}, {"individual_digits", true}}, words}}};
}

/// SentencePiece joins any two tokens that spell a third, and the best-scoring one first.
Json merges_by_score(const Json& tokens, const Json& scores, const Json& vocabulary) {
  std::vector<std::size_t> order(tokens.size());
  for (std::size_t id = 0; id < order.size(); ++id) order[id] = id;
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t id) { return scores.at(id).get<double>(); });
  Json merges = Json::array();
  for (const std::size_t id : order) {
    const std::string token = tokens[id];
    for (std::size_t cut = 1; cut < token.size(); ++cut) {
      if (vocabulary.contains(token.substr(0, cut)) && vocabulary.contains(token.substr(cut)))
        merges.push_back(token.substr(0, cut) + " " + token.substr(cut));
    }
  }
  return merges;
}

}  // namespace

Checkpoint load_gguf(const Path& path) {
  return read_metadata(path, false, [&](const Json& metadata) {
    if (metadata.value("split.count", 1) > 1)
      refuse("'" + path.string() + "' is one part of a split model; merge the parts into one file");
    const std::string architecture = metadata.at("general.architecture");
    require_known_architecture(architecture);
    kbay::NamedTensors weights;
    for (const auto& [name, tensor] : kbay::map_tensors(path))
      weights[hugging_face_name(name)] = tensor;
    Json json = config_json(metadata, architecture);
    if (const auto table = weights.find("model.embed_tokens.weight");
        table != weights.end() && !table->second.shape().empty())
      json["vocab_size"] = table->second.shape()[0];
    Config config(json);
    if (metadata.value(architecture + ".rope.dimension_count", config.head_width) !=
        config.head_width)
      refuse("RoPE on a part of each head is not supported");
    config.rope_gain *= metadata.value(architecture + ".rope.scaling.attn_factor", 1.0);
    // Conversion to GGUF reorders Llama's queries and keys, and stores Llama 3's scaling as a
    // tensor.
    config.interleaves_pairs = architecture == "llama";
    if (const auto scaling = weights.extract("rope_freqs.weight")) {
      const std::vector<float> divisors = scaling.mapped().to_vector<float>();
      if (divisors.size() != config.frequencies.size())
        refuse("rope_freqs.weight does not fit the heads");
      for (std::size_t pair = 0; pair < divisors.size(); ++pair)
        config.frequencies[pair] /= divisors[pair];
    }
    return Checkpoint{config, weights};
  });
}

Json gguf_tokenizer(const Path& path) {
  return read_metadata(path, true, [](const Json& metadata) {
    const auto entry = [&](const std::string& key) -> const Json& {
      return metadata.at("tokenizer.ggml." + key);
    };
    const bool is_sentencepiece = entry("model") == "llama";
    if (!is_sentencepiece && entry("model") != "gpt2")
      refuse("the tokenizer " + entry("model").dump() + " is not supported");
    Json json = {{"added_tokens", Json::array()}};
    Json& model = json["model"];
    const Json& tokens = entry("tokens");
    for (std::size_t id = 0; id < tokens.size(); ++id) {
      model["vocab"][tokens[id].get<std::string>()] = id;
      constexpr int kControl = 3;
      constexpr int kUserDefined = 4;
      if (const int type = entry("token_type").at(id); type == kControl || type == kUserDefined)
        json["added_tokens"].push_back({{"id", id}, {"content", tokens[id]}, {"special", true}});
    }
    model["byte_fallback"] = is_sentencepiece;
    model["merges"] = is_sentencepiece ? merges_by_score(tokens, entry("scores"), model["vocab"])
                                       : entry("merges");
    const std::string family = metadata.value("tokenizer.ggml.pre", "gpt-2");
    model["ignore_merges"] = family == "llama-bpe";
    if (!is_sentencepiece) json["pre_tokenizer"] = pre_tokenizer(family);
    if (is_sentencepiece && metadata.value("tokenizer.ggml.add_space_prefix", true))
      json["normalizer"] = {{"type", "Prepend"}, {"prepend", "\u2581"}};
    if (metadata.value("tokenizer.ggml.add_bos_token", is_sentencepiece || family == "llama-bpe")) {
      Json& processor = json["post_processor"] = {{"type", "TemplateProcessing"}};
      processor["single"][0]["SpecialToken"]["id"] = "first";
      processor["special_tokens"]["first"]["ids"][0] = entry("bos_token_id");
    }
    return json;
  });
}

}  // namespace example::llama
