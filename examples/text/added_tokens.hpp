// Hugging Face's added tokens, which are matched literally before the text is split into words.
#pragma once

#include <map>

#include "common/files.hpp"

namespace example {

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
  /// Null if `id` is not an added token.
  [[nodiscard]] const std::string* spelling_of(std::int64_t id) const;

 private:
  struct Token {
    std::int64_t id;
    bool single_word;  ///< does not match inside a word
    bool lstrip;       ///< consumes the whitespace before it
    bool rstrip;
  };
  using Tokens = std::map<std::string, Token, std::less<>>;

  static void split_by(const Tokens& tokens, std::string_view text, std::vector<Piece>& pieces);

  Tokens tokens_[2];  // [1] has the `normalized` tokens, which are matched second
};

}  // namespace example
