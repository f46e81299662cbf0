// Parses knobs: an engine's tuning parameters, written as NAME=INTEGER pairs.
#pragma once

#include <algorithm>
#include <charconv>
#include <kbay/sdk/boundary.hpp>
#include <map>

namespace kbay::sdk {

using Knobs = std::map<std::string, std::int64_t>;

inline Knobs read_knobs(std::string_view text) {
  Knobs knobs;
  while (!text.empty()) {
    const std::string_view pair = text.substr(0, text.find(','));
    const std::string_view name = pair.substr(0, pair.find('='));
    const std::string_view value = pair.substr(std::min(name.size() + 1, pair.size()));
    const auto [end, problem] =
        std::from_chars(value.begin(), value.end(), knobs[std::string(name)]);
    if (problem != std::errc{} || end != value.end())
      throw Failure(KBAY_INVALID_ARGUMENT,
                    "the knob '" + std::string(pair) + "' is not NAME=INTEGER");
    text.remove_prefix(std::min(pair.size() + 1, text.size()));
  }
  return knobs;
}

inline std::int64_t knob(const Knobs& knobs, const std::string& name) {
  const auto found = knobs.find(name);
  if (found == knobs.end())
    throw Failure(KBAY_INVALID_ARGUMENT, "the knob '" + name + "' is missing");
  return found->second;
}

/// A knob that may be left out, and then has the first of the `allowed` values.
inline std::int64_t knob_among(const Knobs& knobs, const std::string& name,
                               std::initializer_list<std::int64_t> allowed) {
  const std::int64_t value = knobs.contains(name) ? knobs.at(name) : *allowed.begin();
  if (std::ranges::count(allowed, value) == 0)
    throw Failure(KBAY_INVALID_ARGUMENT, "the knob '" + name + "' is out of range");
  return value;
}

}  // namespace kbay::sdk
