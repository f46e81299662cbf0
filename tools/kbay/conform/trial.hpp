// One case on one backend. The project's own parity tests run through this too.
#pragma once

#include <kbay/kbay.hpp>

#include "conform/cases.hpp"

namespace kbay::conform {

/// How a case's inputs and outputs lie in memory.
enum class Layout {
  dense,  ///< or as the graph declares
  reversed_axes,
  padded,  ///< gaps after rows and between elements, and aligned only to an element
  backwards,
  repeated,   ///< the inputs' first axis has stride 0
  unaligned,  ///< dense, but the inputs are aligned only to an element, and so touch guard pages
};
constexpr Layout kLayouts[] = {Layout::dense,     Layout::reversed_axes, Layout::padded,
                               Layout::backwards, Layout::repeated,      Layout::unaligned};

const char* name_of(Layout layout);
/// For a row of the table. The sweep has the last layout too.
inline std::span<const Layout> layouts_of(const Case& row) {
  return std::span(kLayouts).first(row.large ? 2 : std::size(kLayouts) - 1);
}
Graph graph_of(const Case& row);

struct Trial {
  Backend backend;
  Backend oracle;
  PlanOptions options{};
  std::optional<Backend> against{};  ///< judges the steps in the oracle's place
  bool concurrent = false;           ///< also runs on two threads at once, with different data
  bool sanitized = false;
  std::function<void(bool is_checked)> before_run{};
};

struct Outcome {
  std::string failure;  ///< empty if all is well
  std::optional<Plan> plan;
  std::optional<ErrorCode> code;  ///< if the failure was an error
  std::vector<std::string> engines;
  std::vector<double> errors;  ///< end to end
  std::vector<Tensor> outputs;
};

/// Runs a case with dirty outputs and workspace, and with guards around every tensor. Each step is
/// checked, and a plain run in other surroundings has to give the same bits as the checked one.
Outcome run_trial(const Trial& trial, const Case& row, Layout layout);

}  // namespace kbay::conform
