// Locale-independent formatting of messages. Exported only for the `kbay` command.
#pragma once

#include <kbay/types.hpp>
#include <string_view>

namespace kbay::detail {

KBAY_API void append(std::string& text, std::string_view part);
KBAY_API void append(std::string& text,
                     double number);  ///< the shortest form that round-trips
KBAY_API void append(std::string& text, DType dtype);
KBAY_API void append(std::string& text, const Shape& list);  ///< "[2,3]"
KBAY_API void append(std::string& text, const TensorSpec& spec);

template <class T>
  requires std::is_integral_v<T>
void append(std::string& text, T number) {
  if constexpr (std::is_same_v<T, char>) {
    text += number;
  } else {
    text += std::to_string(number);
  }
}

template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

KBAY_API std::string join(const std::vector<std::string>& parts, std::string_view separator);
/// Empty parts are dropped.
KBAY_API std::vector<std::string_view> split(std::string_view text, char separator);
inline std::string text_or_empty(const char* text) { return text == nullptr ? "" : text; }
/// Quotes user-supplied text, truncating it and escaping control characters.
KBAY_API std::string quote(std::string_view text);
KBAY_API std::string describe_bytes(std::int64_t bytes);

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, cat(parts...));
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail(ErrorCode::invalid_argument, parts...);
}

}  // namespace kbay::detail
