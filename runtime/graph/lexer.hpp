#pragma once

#include <kbay/error.hpp>
#include <string_view>

namespace kbay::detail {

enum class TokenKind { name, number, string, symbol, end_of_statement, end_of_text };

struct Token {
  TokenKind kind = TokenKind::end_of_text;
  std::string_view text{};  ///< points into the source, and so gives the position
  int line = 1;

  [[nodiscard]] bool is(std::string_view word) const { return text == word; }
  [[nodiscard]] bool ends_statement() const { return kind >= TokenKind::end_of_statement; }
  [[nodiscard]] std::string describe() const;
  /// The name with any backquote quoting removed.
  [[nodiscard]] std::string name() const;
};

/// Cuts graph text into tokens. Copy it to look ahead.
class Lexer {
 public:
  Lexer(std::string_view text, std::string_view source);

  [[nodiscard]] const Token& peek() const { return current_; }
  Token take();
  bool take_if(std::string_view word);

  /// Throws `message` with the token's line and column, and the line itself.
  [[noreturn]] void fail_at(const Token& token, std::string_view message,
                            ErrorCode code = ErrorCode::syntax) const;

 private:
  Token scan();
  void skip_blanks();
  std::string_view scan_line_end();
  [[nodiscard]] std::size_t number_length() const;
  std::size_t scan_quoted_name();

  std::string_view text_;
  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  int open_brackets_ = 0;
  Token current_;
};

}  // namespace kbay::detail
