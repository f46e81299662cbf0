#pragma once

#include "conform/kit.hpp"
#include "print.hpp"

namespace kbay::conform {

struct Result {
  std::string id;
  std::string title;
  Verdict verdict;
  std::string command{};  ///< a command that reproduces the failure
};

struct Report {
  std::string target;
  std::string backend{};
  std::vector<std::string> declined_types{};
  std::vector<std::string> missing_primitives{};
  bool is_device = false;
  std::vector<Result> results{};
  std::size_t not_run = 0;    ///< cases skipped after too many failures
  std::size_t swept = 0;      ///< the sweep's cases that an engine ran
  std::size_t not_swept = 0;  ///< first-round cases still pending when the sweep stopped

  [[nodiscard]] std::size_t count(Verdict::Status status) const;
  [[nodiscard]] std::string matrix_as_markdown() const;
  [[nodiscard]] std::string as_text() const;
  [[nodiscard]] cli::Json as_json() const;
  [[nodiscard]] std::string as_junit() const;
};

}  // namespace kbay::conform
