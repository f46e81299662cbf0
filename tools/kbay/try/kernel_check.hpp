// Checks a kernel at one set of sizes, as the conformance kit checks an engine.
#pragma once

#include "check/graph_checker.hpp"
#include "try/loaded_kernel.hpp"

namespace kbay::cli {

constexpr const char* kDataRace = "its result changes from call to call: is there a data race?";

/// Standard normal floats and small integers hide some mistakes, which the other kinds show.
enum class InputKind { normal, large, small, negative, with_nan, with_infinity, extreme };

/// Random inputs for the graph at some sizes, with the results that they should give.
struct TestData {
  TestData(Graph at_sizes, Sizes values, const Backend& oracle, std::uint64_t seed, InputKind kind);

  /// Why these results are wrong, or "". `error` receives the largest relative error.
  std::string judge(const std::vector<Tensor>& outputs, double* error = nullptr) const;

  Graph graph;
  Sizes sizes;
  std::vector<Tensor> inputs;
  detail::GraphChecker checker;
};

/// Runs it with each end of every tensor against a guard page, and with garbage in the outputs.
/// Returns why it fails, or "". A stray access ends the process.
std::string check_kernel(const LoadedKernel& kernel, const TestData& data, double* error = nullptr);

/// Whether two threads that call it at once, on different data, both get right results.
bool is_reentrant(const LoadedKernel& kernel, const TestData& first, const TestData& second);

}  // namespace kbay::cli
