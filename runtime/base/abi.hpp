// Helpers for calling into plugins through the C ABI of plugin.h.
#pragma once

#include <kbay/plugin.h>

#include <algorithm>
#include <kbay/error.hpp>
#include <string_view>

namespace kbay::detail {

/// The kbay_error that a plugin function writes its error message into.
class PluginError {
 public:
  PluginError() {
    error_.size = sizeof error_;
    error_.message[0] = '\0';
  }
  kbay_error* get() { return &error_; }
  /// Throws unless the status is KBAY_OK. The message is prefixed with `who`.
  void check(kbay_status status, std::string_view who) {
    if (status != KBAY_OK) [[unlikely]]
      raise(status, who);
  }

 private:
  [[noreturn]] KBAY_API void raise(kbay_status status, std::string_view who);
  kbay_error error_;
};

/// Copies an ABI struct written by an older or newer release. Missing fields are zeroed, and
/// unknown ones ignored.
template <class Struct>
Struct read_sized(const Struct& written) {
  Struct copy{};
  __builtin_memcpy(&copy, &written, std::min<std::size_t>(written.size, sizeof copy));
  return copy;
}

}  // namespace kbay::detail
