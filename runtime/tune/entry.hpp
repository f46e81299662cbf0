// One cached autotuning result. docs/tuning.md describes the format.
#pragma once

#include "tune/race.hpp"

namespace kbay::detail {

struct Entry {
  std::string device{};
  std::string graph{};
  std::string conditions{};  ///< a hash of everything else that the result depends on
  Result result{};

  [[nodiscard]] std::string file_name() const;
  [[nodiscard]] std::string to_text() const;
  /// Returns nullopt if the text is corrupt or from a newer version.
  static std::optional<Entry> from_text(std::string_view text);
};

}  // namespace kbay::detail
