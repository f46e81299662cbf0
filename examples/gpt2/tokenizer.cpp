#include "gpt2/tokenizer.hpp"

#include <sstream>

#include "gpt2/pattern.hpp"

namespace example::gpt2 {
namespace {

constexpr char kWords[] =
    R"('(?:[sdmt]|ll|re|ve)| ?(?:\p{L}+|\p{N}+|[^\p{White_Space}\p{L}\p{N}]+)|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+)";

/// GPT-2's bytes_to_unicode table, in UTF-8. Printable bytes map to themselves, and the others to
/// code points from 256 on.
const std::vector<std::string>& letters() {
  static const std::vector<std::string> table = [] {
    std::vector<std::string> all;
    for (int byte = 0, spare = 256; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      const int code = printable ? byte : spare++;
      all.push_back(code < 0x80 ? std::string{static_cast<char>(code)}
                                : std::string{static_cast<char>(0xc0 | code >> 6),
                                              static_cast<char>(0x80 | (code & 0x3f))});
    }
    return all;
  }();
  return table;
}

}  // namespace

Tokenizer::Tokenizer(const Path& folder) {
  if (std::filesystem::exists(folder / "tokenizer.json")) {
    read_json(folder / "tokenizer.json", [&](const Json& json) { read_whole(json); });
  } else {
    read_parts(folder);
  }
}

void Tokenizer::read_whole(const Json& json) {
  add_vocabulary(json.at("model").at("vocab"));
  for (const Json& pair : json.at("model").at("merges"))
    add_merge(pair.is_string()
                  ? pair.get<std::string>()
                  : pair.at(0).get<std::string>() + " " + pair.at(1).get<std::string>());
  for (const Json& token : json.value("added_tokens", Json::array()))
    added_.add(token.at("id"), token);
  adds_space_ = json.at("pre_tokenizer").value("add_prefix_space", false);
}

void Tokenizer::read_parts(const Path& folder) {
  if (!std::filesystem::exists(folder / "vocab.json"))
    refuse("'" + folder.string() + "' has neither tokenizer.json nor vocab.json");
  read_json(folder / "vocab.json", [&](const Json& json) { add_vocabulary(json); });
  // The header line, "#version: 0.2", is harmless: it is a pair that no word can contain.
  std::istringstream merges(read_file(folder / "merges.txt"));
  for (std::string line; std::getline(merges, line);)
    add_merge(line.substr(0, line.find_last_not_of(" \t\r") + 1));
  if (const auto end = ids_.find("<|endoftext|>"); end != ids_.end())
    added_.add(end->second, {{"content", end->first}});
  if (std::filesystem::exists(folder / "added_tokens.json"))
    read_json(folder / "added_tokens.json", [&](const Json& json) {
      for (const auto& token : json.items()) added_.add(token.value(), {{"content", token.key()}});
    });
  // The added tokens' flags are stored in a separate file.
  if (std::filesystem::exists(folder / "tokenizer_config.json"))
    read_json(folder / "tokenizer_config.json", [&](const Json& json) {
      const Json tokens = json.value("added_tokens_decoder", Json::object());
      for (const auto& token : tokens.items()) added_.add(Json::parse(token.key()), token.value());
    });
}

void Tokenizer::add_vocabulary(const Json& vocabulary) {
  ids_ = vocabulary.get<decltype(ids_)>();
  for (const auto& [spelling, id] : ids_) spellings_[id] = spelling;
}

void Tokenizer::add_merge(const std::string& pair) {
  merge_ranks_.emplace(pair, merge_ranks_.size());
}

Tokens Tokenizer::encode(std::string_view text) const {
  if (!Pattern::is_utf8(text)) refuse("the prompt is not UTF-8");
  Tokens tokens;
  for (const AddedTokens::Piece& piece : added_.split(text)) {
    if (piece.id) {
      tokens.push_back(*piece.id);
    } else {
      const bool spaced = adds_space_ && piece.text[0] != ' ';
      encode_words((spaced ? " " : "") + std::string(piece.text), tokens);
    }
  }
  return tokens;
}

void Tokenizer::encode_words(std::string_view text, Tokens& tokens) const {
  static const Pattern kWord(kWords);
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = kWord.match(text, start).value();  // the pattern always matches
    encode_word(text.substr(start, end - start), tokens);
    start = end;
  }
}

void Tokenizer::encode_word(std::string_view word, Tokens& tokens) const {
  std::vector<std::string> parts;
  for (const unsigned char byte : word) parts.push_back(letters()[byte]);
  const auto rank_at = [&](std::size_t left) {
    const auto found = merge_ranks_.find(parts[left] + " " + parts[left + 1]);
    return found == merge_ranks_.end() ? SIZE_MAX : found->second;
  };
  while (true) {
    std::size_t best = SIZE_MAX;
    for (std::size_t i = 0; i + 1 < parts.size(); ++i) best = std::min(best, rank_at(i));
    if (best == SIZE_MAX) break;
    std::vector<std::string> joined;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      joined.push_back(parts[i]);
      if (i + 1 < parts.size() && rank_at(i) == best) joined.back() += parts[++i];
    }
    parts = std::move(joined);
  }
  for (const std::string& part : parts) {
    if (!ids_.contains(part)) refuse("the vocabulary has no token '" + part + "'");
    tokens.push_back(ids_.at(part));
  }
}

std::string Tokenizer::bytes_of(std::int64_t token) const {
  if (const std::string* spelling = added_.spelling_of(token)) return *spelling;
  const auto found = spellings_.find(token);
  std::string bytes;
  for (std::string_view rest = found == spellings_.end() ? std::string_view() : found->second;
       !rest.empty();) {
    const auto letter = std::ranges::find_if(
        letters(), [&](const std::string& known) { return rest.starts_with(known); });
    if (letter == letters().end()) return found->second;  // not a byte-level token
    bytes += static_cast<char>(letter - letters().begin());
    rest.remove_prefix(letter->size());
  }
  return bytes;
}

}  // namespace example::gpt2
