// GPT-2's byte-level byte-pair encoding.
#pragma once

#include <unordered_map>

#include "gpt2/added_tokens.hpp"

namespace example::gpt2 {

using Tokens = std::vector<std::int64_t>;

class Tokenizer {
 public:
  /// From tokenizer.json, or else from vocab.json, merges.txt and any added_tokens.json.
  explicit Tokenizer(const Path& folder);

  /// Refuses text that is not UTF-8.
  [[nodiscard]] Tokens encode(std::string_view text) const;
  /// The token's bytes, which may be only part of a UTF-8 character.
  [[nodiscard]] std::string bytes_of(std::int64_t token) const;

 private:
  void read_whole(const Json& json);
  void read_parts(const Path& folder);
  void add_vocabulary(const Json& vocabulary);
  void add_merge(const std::string& pair);
  void encode_words(std::string_view text, Tokens& tokens) const;
  void encode_word(std::string_view word, Tokens& tokens) const;

  // Tokens are spelled with one printable character for each byte.
  std::unordered_map<std::string, std::int64_t> ids_;
  std::unordered_map<std::int64_t, std::string> spellings_;
  std::unordered_map<std::string, std::size_t> merge_ranks_;  // "left right"
  AddedTokens added_;
  bool adds_space_ = false;
};

}  // namespace example::gpt2
