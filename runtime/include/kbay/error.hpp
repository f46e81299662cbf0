#pragma once

#include <stdexcept>
#include <string>

#define KBAY_API __attribute__((visibility("default")))

namespace kbay {

enum class ErrorCode {
  invalid_argument = 1,  ///< a bad shape, dtype, name or tensor argument
  unsupported,           ///< valid, but no engine or file format supports it
  unavailable,           ///< no such backend, device or library
  out_of_memory,
  plugin,      ///< a plugin or its device failed
  syntax,      ///< a syntax error in graph text
  file,        ///< a file cannot be read or written, or is malformed
  limit,       ///< a documented limit is exceeded
  data_fault,  ///< a kernel found bad data, such as an index out of range
};

/// The exception type of every failure that Kernelbay reports.
class KBAY_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace kbay
