#include "text/added_tokens.hpp"

#include <utility>

#include "text/pattern.hpp"

namespace example {
namespace {

bool is_word_character(std::string_view text, std::size_t at) {
  static const Pattern kWord(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return kWord.match(text, at).has_value();
}

/// The end of the white space that starts at `at`.
std::size_t after_blanks(std::string_view text, std::size_t at) {
  static const Pattern kBlanks(R"(\p{White_Space}*+)");
  return kBlanks.match(text, at).value_or(at);
}

std::size_t previous_character(std::string_view text, std::size_t at) {
  while ((text[--at] & 0xc0) == 0x80) {
  }
  return at;
}

}  // namespace

void AddedTokens::add(std::int64_t id, const Json& entry) {
  const std::string content = entry.at("content");
  if (content.empty()) return;
  for (Tokens& tokens : tokens_) tokens.erase(content);
  tokens_[entry.value("normalized", !entry.value("special", false)) ? 1 : 0][content] = {
      id, entry.value("single_word", false), entry.value("lstrip", false),
      entry.value("rstrip", false)};
}

const std::string* AddedTokens::spelling_of(std::int64_t id) const {
  for (const Tokens& tokens : tokens_) {
    for (const auto& [spelling, token] : tokens) {
      if (token.id == id) return &spelling;
    }
  }
  return nullptr;
}

std::vector<AddedTokens::Piece> AddedTokens::split(std::string_view text) const {
  std::vector<Piece> coarse;
  split_by(tokens_[0], text, coarse);
  std::vector<Piece> pieces;
  for (const Piece& piece : coarse)
    piece.id ? pieces.push_back(piece) : split_by(tokens_[1], piece.text, pieces);
  return pieces;
}

void AddedTokens::split_by(const Tokens& tokens, std::string_view text,
                           std::vector<Piece>& pieces) {
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    // Find the longest token that starts here, by using the sorted map as a trie.
    const Token* found = nullptr;
    std::size_t end = at + 1;
    for (std::size_t length = 1; at + length <= text.size(); ++length) {
      const auto next = tokens.lower_bound(text.substr(at, length));
      if (next == tokens.end() || !next->first.starts_with(text.substr(at, length))) break;
      if (next->first.size() > length) continue;
      found = &next->second;
      end = at + length;
    }
    std::size_t start = std::exchange(at, end);
    if (found == nullptr) continue;
    if (found->single_word &&
        ((start > 0 && is_word_character(text, previous_character(text, start))) ||
         is_word_character(text, end)))
      continue;
    while (found->lstrip && start > done &&
           after_blanks(text.substr(0, start), previous_character(text, start)) == start)
      start = previous_character(text, start);
    if (start > done) pieces.push_back({text.substr(done, start - done)});
    // An lstrip token is dropped if the previous token's rstrip has consumed all of it.
    const std::size_t stop = found->rstrip ? after_blanks(text, std::max(end, done)) : end;
    if (!found->lstrip || stop > done) pieces.push_back({{}, found->id});
    done = stop;
  }
  if (done < text.size()) pieces.push_back({text.substr(done)});
}

}  // namespace example
