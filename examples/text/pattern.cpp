#include "text/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "common/files.hpp"

namespace example {

Pattern::Pattern(const char* expression) {
  int problem = 0;
  PCRE2_SIZE place = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression), PCRE2_ZERO_TERMINATED,
                            PCRE2_UTF | PCRE2_ANCHORED, &problem, &place, nullptr),
              pcre2_code_free);
  if (!code_)
    refuse(std::string("PCRE2, which has to be 10.40 or later, cannot compile the pattern ") +
           expression);
}

long Pattern::attempt(std::string_view text, std::size_t start, unsigned options) const {
  thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> found(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int status =
      pcre2_match(static_cast<pcre2_code*>(code_.get()), reinterpret_cast<PCRE2_SPTR>(text.data()),
                  text.size(), start, options, found.get(), nullptr);
  return status < 0 ? status : static_cast<long>(pcre2_get_ovector_pointer(found.get())[1]);
}

std::optional<std::size_t> Pattern::match(std::string_view text, std::size_t start) const {
  const long end = attempt(text, start, PCRE2_NO_UTF_CHECK);
  return end < 0 ? std::nullopt : std::optional<std::size_t>(end);
}

std::vector<std::string_view> Pattern::split(std::string_view text) const {
  std::vector<std::string_view> pieces;
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const bool starts_character = (text[at] & 0xc0) != 0x80;
    const std::size_t end = starts_character ? match(text, at).value_or(at) : at;
    if (end == at) {
      ++at;
      continue;
    }
    if (at > done) pieces.push_back(text.substr(done, at - done));
    pieces.push_back(text.substr(at, end - at));
    done = at = end;
  }
  if (done < text.size()) pieces.push_back(text.substr(done));
  return pieces;
}

bool Pattern::is_utf8(std::string_view text) {
  return text.empty() || Pattern("").attempt(text, 0, 0) == 0;
}

}  // namespace example
