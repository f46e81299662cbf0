#pragma once

#include <kbay/backend.hpp>

namespace kbay {

/// The result of comparing one tensor with the float64 reference (the "oracle"). docs/numerics.md
/// derives the error bounds.
struct Comparison {
  bool passed = true;
  double relative_error = 0;  ///< in the L2 norm, over the elements that are finite in both
  std::string reason{};       ///< on failure: the worst element, its value and its error bound
  Shape worst{};              ///< on failure: the index of the worst element
  /// The number of elements that pass with any value, because their error bound is larger than the
  /// whole result. This happens where a correct engine may overflow, or where all terms cancel.
  std::int64_t unjudged = 0;
};

struct StepCheck {
  StepInfo step{};
  int line = 0;  ///< graph text line of the step's first op, or 0
  Comparison result{};
};

struct CheckReport {
  bool passed = true;  ///< true if every step passed
  std::vector<StepCheck> steps{};
  /// For each output, its relative L2 error against the whole graph computed in float64.
  std::vector<double> output_errors{};
};

/// Runs `plan` once, leaving its results in `outputs`, and checks each step on that step's actual
/// inputs. `oracle` is the backend "reference".
KBAY_API CheckReport check(const Plan& plan, std::span<const Tensor> inputs,
                           std::span<const Tensor> outputs, const Backend& oracle);

}  // namespace kbay
