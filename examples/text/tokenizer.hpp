// Byte-pair encoding, on bytes as in GPT-2, or on characters as in SentencePiece.
#pragma once

#include <unordered_map>

#include "text/added_tokens.hpp"
#include "text/pattern.hpp"

namespace example {

using Tokens = std::vector<std::int64_t>;

class Tokenizer {
 public:
  /// From tokenizer.json, or else from vocab.json, merges.txt and any added_tokens.json.
  explicit Tokenizer(const Path& folder);
  /// From the contents of a tokenizer.json.
  static Tokenizer from_json(const Json& json);

  /// Refuses text that is not UTF-8.
  [[nodiscard]] Tokens encode(std::string_view text) const;
  /// The token's bytes, which may be only part of a UTF-8 character.
  [[nodiscard]] std::string bytes_of(std::int64_t token) const;

 private:
  /// Where a space is put before the text between added tokens.
  enum class Space { never, if_first_lacks_it, if_lacking, always };

  Tokenizer() = default;
  void read_whole(const Json& json);
  void read_stage(const Json& stage, bool is_last);
  void read_parts(const Path& folder);
  void add_vocabulary(const Json& vocabulary);
  void add_merge(const std::string& pair);
  void encode_words(std::string_view text, std::size_t level, Tokens& tokens) const;
  [[nodiscard]] std::vector<std::string> symbols_of(std::string_view word) const;
  void encode_word(std::string_view word, Tokens& tokens) const;

  // On bytes, tokens are spelled with one printable character for each.
  std::unordered_map<std::string, std::int64_t> ids_;
  std::unordered_map<std::int64_t, std::string> spellings_;
  std::unordered_map<std::string, std::size_t> merge_ranks_;  // "left right"
  AddedTokens added_;
  std::vector<Pattern> splits_;  // each cuts the pieces of the one before
  Tokens first_tokens_;
  Space space_ = Space::never;
  bool is_on_bytes_ = true;
  bool takes_whole_words_ = false;
};

}  // namespace example
