// Tokens that are found in the text as they are spelled, before it is cut into words.
#pragma once

#include <map>

#include "common/files.hpp"

namespace example::gpt2 {

class AddedTokens {
 public:
  /// A run of plain text, or an added token.
  struct Piece {
    std::string_view text;
    std::optional<std::int64_t> id{};
  };

  /// `entry` has `content`, and may have the flags that Hugging Face's tokenizers write.
  void add(std::int64_t id, const Json& entry);
  [[nodiscard]] std::vector<Piece> split(std::string_view text) const;
  /// Null for any other token.
  [[nodiscard]] const std::string* spelling_of(std::int64_t id) const;

 private:
  struct Token {
    std::int64_t id;
    bool single_word;  ///< it is not found inside a word
    bool lstrip;       ///< it takes in the blanks before it
    bool rstrip;
  };
  using Tokens = std::map<std::string, Token, std::less<>>;

  static void split_by(const Tokens& tokens, std::string_view text, std::vector<Piece>& pieces);

  Tokens tokens_[2];  // those with the flag `normalized` are looked for second
};

}  // namespace example::gpt2
