#pragma once

#include <nlohmann/json.hpp>
#include <utility>

#include "base/file.hpp"

namespace kbay::detail {

using Json = nlohmann::json;

/// Throws ErrorCode::file, with the position of the syntax error.
inline Json parse_json(std::string_view text) try {
  return Json::parse(text);
} catch (const Json::exception& error) {
  const std::string_view message = error.what();
  bad_file("it is not JSON: ", message.substr(message.find("] ") + 2, 200));
}

/// A checked conversion. nlohmann's own truncates fractions, and is undefined for huge numbers.
template <class Integer>
Integer integer_in(const Json& value) {
  const bool fits =
      value.is_number_unsigned()
          ? std::in_range<Integer>(value.get<std::uint64_t>())
          : value.is_number_integer() && std::in_range<Integer>(value.get<std::int64_t>());
  if (!fits)
    throw Json::type_error::create(302, "a whole number is missing or out of range", &value);
  return value.get<Integer>();
}

/// Invalid UTF-8, for example in a plugin's name, is replaced instead of causing an error.
inline std::string print_json(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace kbay::detail
