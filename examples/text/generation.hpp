// What the commands of the language models share.
#pragma once

#include "common/command.hpp"
#include "text/sampler.hpp"
#include "text/tokenizer.hpp"

namespace example {

struct TextSettings : Settings {
  std::int64_t max_tokens = 32;
  Sampling sampling;
  std::string tokens_file;
  std::string output_file;

  void add_sampling_flags(CLI::App& command) {
    command.add_option("--max-tokens", max_tokens, "The most tokens to add")
        ->check(positive())
        ->capture_default_str();
    command.add_option("--temperature", sampling.temperature, "0 takes the likeliest token")
        ->check(CLI::Range(0.0, 100.0))
        ->capture_default_str();
    command.add_option("--top-k", sampling.top_k, "Draw among so many tokens")
        ->check(positive())
        ->capture_default_str();
    command.add_option("--seed", sampling.seed, "Of the draws")->capture_default_str();
    command.add_flag("--json", json, "Print prompt_tokens, tokens and text at the end");
  }

  void add_logits_flags(CLI::App& command) {
    command.add_option("--tokens", tokens_file, "A .npy file of ids [B,T]")->required();
    command.add_option("-o,--output", output_file, "The .npy file to write")->required();
  }
};

inline std::string as_utf8(const std::string& bytes) { return Json::parse(dumped(bytes)); }

inline bool holds_integers(const kbay::Tensor& file) {
  return file.dtype() == kbay::DType::i64 || file.dtype() == kbay::DType::i32 ||
         file.dtype() == kbay::DType::u8;
}

/// The ids [B,T] in a file, as i64.
inline kbay::Tensor read_token_rows(const std::string& path) {
  const kbay::Tensor file = kbay::load_tensor(path);
  if (!holds_integers(file) || file.shape().size() != 2 || file.size() == 0)
    refuse("'" + path + "' has to hold some integers as [B,T], and holds " +
           to_string(file.spec()));
  return file.to_host(kbay::DType::i64);
}

/// `config` has the model's `positions` and `vocabulary`.
template <class Config>
void check_tokens(const Config& config, const Tokens& ids, std::int64_t length) {
  if (length > config.positions)
    refuse(std::to_string(length) + " tokens are past the model's limit of " +
           std::to_string(config.positions));
  for (const std::int64_t id : ids) {
    if (id < 0 || id >= config.vocabulary)
      refuse("the token " + std::to_string(id) + " is out of range for a vocabulary of " +
             std::to_string(config.vocabulary));
  }
}

/// The end tokens of a model's configuration, and any in its folder's generation_config.json.
inline Tokens end_tokens_of(const Path& model, Tokens tokens) {
  if (const Path path = model / "generation_config.json"; std::filesystem::exists(path)) {
    read_json(path, [&](const Json& json) {
      for (const Json& token : json.value("eos_token_id", Json())) tokens.push_back(token);
    });
  }
  return tokens;
}

/// A prompt and the tokens that follow it. If it `streams`, it prints the text as it grows.
class Continuation {
 public:
  Continuation(std::string prompt, Tokens prompt_tokens, bool streams)
      : prompt_tokens_(std::move(prompt_tokens)), prompt_(std::move(prompt)), streams_(streams) {}

  void add(std::int64_t token, const Tokenizer& tokenizer, const Tokens& end_tokens) {
    tokens_.push_back(token);
    has_ended_ = std::ranges::count(end_tokens, token) > 0;
    if (!has_ended_) unprinted_ += tokenizer.bytes_of(token);
    // A UTF-8 character may span several tokens, so print only complete ones.
    if (streams_ && !as_utf8(unprinted_).ends_with("\uFFFD"))
      print(std::exchange(prompt_, {}) + as_utf8(std::exchange(unprinted_, {})));
  }

  void finish(bool as_json) const {
    print((as_json
               ? dumped(
                     {{"prompt_tokens", prompt_tokens_}, {"tokens", tokens_}, {"text", unprinted_}})
               : prompt_ + as_utf8(unprinted_)) +
          "\n");
  }

  [[nodiscard]] bool has_ended() const { return has_ended_; }
  [[nodiscard]] std::int64_t last() const { return tokens_.back(); }

 private:
  Tokens prompt_tokens_;
  Tokens tokens_;
  std::string prompt_;  // until it has been printed
  std::string unprinted_;
  bool streams_;
  bool has_ended_ = false;
};

}  // namespace example
