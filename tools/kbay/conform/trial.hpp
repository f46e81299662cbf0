// Runs one case on one backend. The project's own parity tests use this too.
#pragma once

#include <kbay/kbay.hpp>

#include "conform/cases.hpp"

namespace kbay::conform {

/// How a case's inputs and outputs lie in memory.
enum class Layout {
  dense,  ///< contiguous, or as the graph declares
  reversed_axes,
  padded,  ///< gaps after rows and between elements, and aligned only to an element
  backwards,
  repeated,   ///< the inputs' first axis has stride 0
  unaligned,  ///< dense, but the inputs are aligned only to an element, and so touch guard pages
};
constexpr Layout kLayouts[] = {Layout::dense,     Layout::reversed_axes, Layout::padded,
                               Layout::backwards, Layout::repeated,      Layout::unaligned};

const char* name_of(Layout layout);
/// The layouts for a row of the parity table. Only the sweep also uses the last one, `unaligned`.
inline std::span<const Layout> layouts_of(const Case& row) {
  return std::span(kLayouts).first(row.large ? 2 : std::size(kLayouts) - 1);
}
Graph graph_of(const Case& row);
/// Random values for an input. Those of Data::planted are still to be planted.
Tensor data_for(const Port& port, Data data, std::uint64_t seed);

struct Trial {
  Backend backend;
  Backend oracle;
  PlanOptions options{};
  std::optional<Backend> against{};  ///< compare with this backend instead of the reference
  bool concurrent = false;           ///< also runs on two threads at once, with different data
  bool sanitized = false;
  std::function<void(bool is_checked)> before_run{};
};

struct Outcome {
  std::string failure;  ///< empty if all is well
  std::optional<Plan> plan;
  std::optional<ErrorCode> code;  ///< set if the failure was an exception
  std::vector<std::string> engines;
  std::vector<double> errors;  ///< the end-to-end relative error of each output
  std::vector<Tensor> outputs;
};

/// Runs a case with garbage in the outputs and the workspace, and with guards around every tensor.
/// Each step is checked, and a plain run with other placement and fill bytes must give the same
/// bits.
Outcome run_trial(const Trial& trial, const Case& row, Layout layout);

}  // namespace kbay::conform
