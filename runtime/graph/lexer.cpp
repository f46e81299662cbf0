#include "graph/lexer.hpp"

#include <algorithm>

#include "graph/graph_data.hpp"

namespace kbay::detail {
namespace {

constexpr std::size_t kMaxText = std::size_t{64} << 20;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
constexpr std::string_view kLineEnds = "\r\n";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool starts_character(char c) { return (static_cast<unsigned char>(c) & 0xc0) != 0x80; }

std::size_t character_count(std::string_view text) {
  return static_cast<std::size_t>(std::count_if(text.begin(), text.end(), starts_character));
}

std::string printable(std::string_view text) {
  std::string shown(text);
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char c) { return c < 0x20 || c == 0x7f; }, ' ');
  return shown;
}

}  // namespace

std::string Token::describe() const {
  if (kind == TokenKind::end_of_text) return "the end of the text";
  return kind == TokenKind::end_of_statement && !is(";") ? "the end of the line" : quote(text);
}

std::string Token::name() const {
  if (!text.starts_with('`')) return std::string(text);
  std::string plain;
  for (std::size_t i = 1; i + 1 < text.size(); i += text[i] == '`' ? 2 : 1) plain += text[i];
  return plain;
}

Lexer::Lexer(std::string_view text, std::string_view source) : text_(text), source_(source) {
  const std::string prefix = source.empty() ? "" : cat(source, ": ");
  if (text.size() > kMaxText)
    fail(ErrorCode::limit, prefix, "graph text is past the limit of 64 MiB");
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    fail(ErrorCode::syntax, prefix, "graph text is UTF-16; save it as UTF-8");
  }
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
  rest_ = text_;
  current_ = scan();
}

Token Lexer::take() {
  const Token taken = current_;
  current_ = scan();
  return taken;
}

bool Lexer::take_if(std::string_view word) {
  if (!current_.is(word)) return false;
  take();
  return true;
}

std::string_view Lexer::scan_line_end() {
  const std::string_view end = rest_.substr(0, rest_.starts_with(kLineEnds) ? 2 : 1);
  rest_.remove_prefix(end.size());
  ++line_;
  return end;
}

void Lexer::skip_blanks() {
  while (!rest_.empty()) {
    const char c = rest_.front();
    if (c == ' ' || c == '\t') {
      rest_.remove_prefix(1);
    } else if (rest_.starts_with(kNoBreakSpace)) {
      rest_.remove_prefix(kNoBreakSpace.size());
    } else if (c == '#') {
      rest_.remove_prefix(std::min(rest_.find_first_of(kLineEnds), rest_.size()));
    } else if ((c == '\r' || c == '\n') && open_brackets_ > 0) {
      scan_line_end();
    } else {
      return;
    }
  }
}

// Takes trailing letters too, so that "2x" is reported as one bad number.
std::size_t Lexer::number_length() const {
  std::size_t length = 1;
  for (; length < rest_.size(); ++length) {
    const char c = rest_[length];
    const bool after_exponent = rest_[length - 1] == 'e' || rest_[length - 1] == 'E';
    if (!continues_name(c) && !(after_exponent && (c == '+' || c == '-'))) break;
  }
  return length;
}

// Returns the length of a backquoted name. Inside it, two backquotes stand for one.
std::size_t Lexer::scan_quoted_name() {
  std::size_t length = 0;
  do {
    length = rest_.find('`', length + 1);
    if (length++ == std::string_view::npos)
      fail_at({TokenKind::name, rest_, line_}, "this backquote is never closed");
  } while (rest_.substr(length).starts_with('`'));
  line_ += static_cast<int>(std::ranges::count(rest_.substr(0, length), '\n'));
  return length;
}

Token Lexer::scan() {
  skip_blanks();
  const int line = line_;
  if (rest_.empty()) return {TokenKind::end_of_text, rest_, line};
  const char c = rest_.front();
  if (c == '\r' || c == '\n') return {TokenKind::end_of_statement, scan_line_end(), line};

  TokenKind kind = TokenKind::symbol;
  std::size_t length = 1;
  const char next = rest_.size() > 1 ? rest_[1] : '\0';
  if (starts_name(c)) {
    kind = TokenKind::name;
    while (length < rest_.size() && continues_name(rest_[length])) ++length;
  } else if (c == '`') {
    kind = TokenKind::name;
    length = scan_quoted_name();
  } else if (c == '"' || c == '\'') {
    kind = TokenKind::string;
    length = rest_.find(c, 1) + 1;  // npos + 1 is 0
    if (length == 0 || rest_.substr(0, length).find_first_of(kLineEnds) != std::string_view::npos)
      fail_at({kind, rest_, line}, "this quotation mark is not closed on its line");
  } else if (is_digit(c) || (c == '.' && is_digit(next))) {
    kind = TokenKind::number;
    length = number_length();
  } else if (c == ';') {
    kind = TokenKind::end_of_statement;
  } else if (std::string_view("<>=!").find(c) != std::string_view::npos && next == '=') {
    length = 2;
  } else if (c == '*' && next == '*') {
    fail_at({kind, rest_, line}, "there is no '**': write pow(x, y)");
  } else if (c == '(' || c == '[') {
    ++open_brackets_;
  } else if (c == ')' || c == ']') {
    --open_brackets_;
  } else if (std::string_view("+-*/@<>=,:").find(c) == std::string_view::npos) {
    while (length < rest_.size() && !starts_character(rest_[length])) ++length;
    fail_at({kind, rest_, line}, cat("unexpected character ", quote(rest_.substr(0, length))));
  }
  const Token token{kind, rest_.substr(0, length), line};
  rest_.remove_prefix(length);
  return token;
}

void Lexer::fail_at(const Token& token, std::string_view message, ErrorCode code) const {
  constexpr std::size_t kContext = 70;
  const auto position = static_cast<std::size_t>(token.text.data() - text_.data());
  std::string_view before = text_.substr(0, position);
  before.remove_prefix(before.find_last_of(kLineEnds) + 1);  // npos + 1 is 0
  std::string_view after = text_.substr(position, kContext);
  after = after.substr(0, after.find_first_of(kLineEnds));

  const std::size_t column = character_count(before) + 1;
  if (before.size() > kContext) before.remove_prefix(before.size() - kContext);
  fail(code, source_, source_.empty() ? "" : ": ", "line ", token.line, ", column ", column, ": ",
       message, "\n  ", printable(before), printable(after), "\n  ",
       std::string(character_count(before), ' '), "^");
}

}  // namespace kbay::detail
