// Seeded property tests, and the random choices that they make.
#pragma once

#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include "support/support.hpp"

namespace test {

inline int pick(std::int64_t count) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, static_cast<int>(count)));
}

template <class T>
T pick_from(const std::vector<T>& options) {
  return options[pick(std::ssize(options))];
}

inline std::string list(const Shape& numbers) {
  std::string text = "[";
  for (const std::int64_t number : numbers) text += std::to_string(number) + ",";
  return text + "]";
}

template <class Property>
void check_property(Property property) {
  const ScopedVariable seeded(
      "RC_PARAMS",
      std::string("seed=") +
          (std::getenv("KBAY_TEST_SEED") != nullptr ? std::getenv("KBAY_TEST_SEED") : "20260101"));
  rc::detail::TestParams parameters = rc::detail::configuration().testParams;
  parameters.maxSuccess =
      std::getenv("KBAY_TEST_GRAPHS") != nullptr ? std::stoi(std::getenv("KBAY_TEST_GRAPHS")) : 300;
  rc::detail::TestListenerAdapter quiet;
  const rc::detail::TestResult result =
      rc::detail::checkTestable(property, rc::detail::TestMetadata{}, parameters, quiet);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  CHECK_MESSAGE(result.is<rc::detail::SuccessResult>(), report.str());
}

}  // namespace test
