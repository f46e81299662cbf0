#pragma once

#include <mutex>

#include "conform/trial.hpp"
#include "support/support.hpp"

namespace test {

using namespace kbay::conform;

std::span<const Layout> layouts_for(const Case& row);

/// Runs `body` for each case, on several threads. KBAY_TEST_CASES=TEXT selects the graphs that
/// contain TEXT, and KBAY_TEST_EVERY=N every Nth case.
void for_each_case(const std::function<void(const Case&)>& body);
bool runs_every_case();

/// A thread-safe count of the steps that each engine has run.
class Tally {
 public:
  void add(const Names& engines);
  [[nodiscard]] Names engines() const;
  [[nodiscard]] int steps(const std::string& engine) { return steps_[engine]; }

 private:
  std::mutex mutex_;
  std::map<std::string, int> steps_;
};

Outcome run_case(const Backend& backend, const Case& row, Layout layout,
                 const PlanOptions& options = {});

}  // namespace test
