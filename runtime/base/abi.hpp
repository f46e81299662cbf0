// Calling code that follows plugin.h.
#pragma once

#include <kbay/plugin.h>

#include <algorithm>
#include <kbay/error.hpp>
#include <string_view>

namespace kbay::detail {

/// What a plugin's function writes its failure into.
class PluginError {
 public:
  PluginError() {
    error_.size = sizeof error_;
    error_.message[0] = '\0';
  }
  kbay_error* get() { return &error_; }
  /// Throws unless the status is KBAY_OK. `who` starts the message.
  void check(kbay_status status, std::string_view who) {
    if (status != KBAY_OK) [[unlikely]]
      raise(status, who);
  }

 private:
  [[noreturn]] KBAY_API void raise(kbay_status status, std::string_view who);
  kbay_error error_;
};

/// A struct of the ABI as this release knows it, whether its writer was older or newer.
template <class Struct>
Struct read_sized(const Struct& written) {
  Struct copy{};
  __builtin_memcpy(&copy, &written, std::min<std::size_t>(written.size, sizeof copy));
  return copy;
}

}  // namespace kbay::detail
