#include "text/tokenizer.hpp"

#include <numeric>
#include <sstream>

namespace example {
namespace {

constexpr char kWords[] =
    R"('(?:[sdmt]|ll|re|ve)| ?(?:\p{L}+|\p{N}+|[^\p{White_Space}\p{L}\p{N}]+)|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+)";

// SentencePiece's spelling of a space. No token has one after another character.
constexpr std::string_view kSpace = "\u2581";
constexpr char kSpacedWords[] = " *[^ ]*";

std::string replaced(std::string text, std::string_view old, std::string_view with) {
  for (std::size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += with.size())
    text.replace(at, old.size(), with);
  return text;
}

std::string byte_token(unsigned char byte) {
  char spelling[8];
  std::snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
  return spelling;
}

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
  takes_whole_words_ = json["model"].value("ignore_merges", false);
  is_on_bytes_ = !json["model"].value("byte_fallback", false);
  for (const char* stage : {"normalizer", "pre_tokenizer", "post_processor"}) {
    // As a post-processor, ByteLevel only moves offsets.
    read_stage(json.value(stage, Json()), stage == std::string_view("post_processor"));
  }
  if (!is_on_bytes_) splits_.emplace_back(kSpacedWords);
}

Tokenizer Tokenizer::from_json(const Json& json) {
  Tokenizer made;
  made.read_whole(json);
  return made;
}

void Tokenizer::read_stage(const Json& stage, bool is_last) {
  if (stage.is_null()) return;
  const std::string type = stage.value("type", "ByteLevel");
  if (type == "Sequence") {
    for (const char* key : {"normalizers", "pretokenizers", "processors"}) {
      for (const Json& part : stage.value(key, Json::array())) read_stage(part, is_last);
    }
  } else if (type == "TemplateProcessing") {
    for (const Json& item : stage.at("single")) {
      if (!item.contains("SpecialToken")) break;
      for (const Json& id : stage.at("special_tokens")
                                .at(item["SpecialToken"].at("id").get<std::string>())
                                .at("ids"))
        first_tokens_.push_back(id);
    }
  } else if (is_last || type == "NFC" || (type == "Replace" && stage.at("content") == kSpace)) {
    return;
  } else if (type == "ByteLevel") {
    if (stage.value("add_prefix_space", false)) space_ = Space::if_lacking;
    if (stage.value("use_regex", true)) splits_.emplace_back(kWords);
  } else if (type == "Digits") {
    splits_.emplace_back(stage.value("individual_digits", false) ? "\\p{N}" : "\\p{N}+");
  } else if (type == "Split" && stage.at("behavior") == "Isolated" &&
             stage.at("pattern").contains("Regex")) {
    const std::string pattern = replaced(stage["pattern"]["Regex"], "\\s", "\\p{White_Space}");
    splits_.emplace_back(replaced(pattern, "\\S", "\\P{White_Space}").c_str());
  } else if (type == "Prepend" && stage.at("prepend") == kSpace) {
    space_ = Space::always;
  } else if (type == "Metaspace" && !stage.value("split", true)) {
    const std::string scheme = stage.value("prepend_scheme", "always");
    if (scheme != "never")
      space_ = scheme == "first" ? Space::if_first_lacks_it : Space::if_lacking;
  } else {
    refuse("the tokenizer has a stage that is not supported: " + stage.dump());
  }
}

void Tokenizer::read_parts(const Path& folder) {
  if (!std::filesystem::exists(folder / "vocab.json"))
    refuse("'" + folder.string() + "' has neither tokenizer.json nor vocab.json");
  splits_.emplace_back(kWords);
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
  Tokens tokens = first_tokens_;
  for (const AddedTokens::Piece& piece : added_.split(text)) {
    if (piece.id) {
      tokens.push_back(*piece.id);
      continue;
    }
    const std::string plain =
        is_on_bytes_ ? std::string(piece.text) : replaced(std::string(piece.text), kSpace, " ");
    const bool may_lack = space_ == Space::if_lacking ||
                          (space_ == Space::if_first_lacks_it && piece.text.data() == text.data());
    encode_words((space_ == Space::always || (may_lack && plain[0] != ' ') ? " " : "") + plain, 0,
                 tokens);
  }
  return tokens;
}

void Tokenizer::encode_words(std::string_view text, std::size_t level, Tokens& tokens) const {
  if (level == splits_.size()) return encode_word(text, tokens);
  for (const std::string_view piece : splits_[level].split(text))
    encode_words(piece, level + 1, tokens);
}

// As in Hugging Face's tokenizers, a byte that the vocabulary lacks is dropped.
std::vector<std::string> Tokenizer::symbols_of(std::string_view word) const {
  static const Pattern kCharacter("(?s).");
  std::vector<std::string> symbols;
  for (const std::string_view character : kCharacter.split(word)) {
    const std::string whole(character == " " ? kSpace : character);
    if (!is_on_bytes_ && ids_.contains(whole)) {
      symbols.push_back(whole);
      continue;
    }
    for (const unsigned char byte : character) {
      const std::string symbol = is_on_bytes_ ? letters()[byte] : byte_token(byte);
      if (ids_.contains(symbol)) symbols.push_back(symbol);
    }
  }
  return symbols;
}

void Tokenizer::encode_word(std::string_view word, Tokens& tokens) const {
  std::vector<std::string> parts = symbols_of(word);
  if (const std::string whole = std::accumulate(parts.begin(), parts.end(), std::string());
      takes_whole_words_ && ids_.contains(whole))
    parts = {whole};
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
  if (!is_on_bytes_ && found != spellings_.end()) {
    const std::string& spelling = found->second;
    const auto byte = static_cast<unsigned char>(
        spelling.size() == 6 ? std::strtol(spelling.c_str() + 3, nullptr, 16) : 0);
    return spelling == byte_token(byte) ? std::string(1, static_cast<char>(byte))
                                        : replaced(spelling, kSpace, " ");
  }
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

}  // namespace example
