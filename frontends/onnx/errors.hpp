#pragma once

#include <fmt/ranges.h>

#include <kbay/error.hpp>

namespace kbay::onnx {

template <class... Arguments>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Arguments...> format,
                       Arguments&&... arguments) {
  throw Error(code, fmt::format(format, std::forward<Arguments>(arguments)...));
}

/// For a model or an input that breaks ONNX's rules.
template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  fail(ErrorCode::invalid_argument, format, std::forward<Arguments>(arguments)...);
}

/// For a valid model that cannot run here.
template <class... Arguments>
[[noreturn]] void unsupported(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  fail(ErrorCode::unsupported, format, std::forward<Arguments>(arguments)...);
}

/// A name from a model, shortened and with control characters escaped, for a message.
inline std::string quote(std::string_view name) {
  constexpr std::size_t kLongest = 200;
  const std::string escaped = fmt::format("{:?}", name.substr(0, kLongest));
  return "'" + escaped.substr(1, escaped.size() - 2) + (name.size() > kLongest ? "...'" : "'");
}

/// Runs `body`, and puts the result of `context` in front of any error that it throws.
template <class Context, class Body>
auto within(Context context, Body body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", context(), error.what());
  } catch (const std::out_of_range&) {
    refuse("{}: an input or an attribute has the wrong rank or length", context());
  }
}

}  // namespace kbay::onnx
