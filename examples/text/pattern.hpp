#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace example {

/// A Unicode regular expression, anchored at the position that it is given.
class Pattern {
 public:
  explicit Pattern(const char* expression);
  /// The end of the match that starts at `start`, if there is one. `text` is valid UTF-8.
  [[nodiscard]] std::optional<std::size_t> match(std::string_view text, std::size_t start) const;
  /// The matches, and the text between them.
  [[nodiscard]] std::vector<std::string_view> split(std::string_view text) const;
  static bool is_utf8(std::string_view text);

 private:
  [[nodiscard]] long attempt(std::string_view text, std::size_t start, unsigned options) const;

  std::shared_ptr<void> code_;
};

}  // namespace example
