#pragma once

#include <kbay/backend.hpp>

namespace kbay {

/// One tensor against the float64 oracle. docs/numerics.md derives the bounds.
struct Comparison {
  bool passed = true;
  double relative_error = 0;  ///< in the L2 norm, over the elements that are finite in both
  std::string reason{};       ///< for a failure: the worst element, its value and its bound
  Shape worst{};              ///< and that element's position
  /// Elements that pass whatever their value, since their bound exceeds the whole result. That
  /// happens where a correct engine may overflow, or where everything cancels.
  std::int64_t unjudged = 0;
};

struct StepCheck {
  StepInfo step{};
  int line = 0;  ///< of the step's first op in graph text, or 0
  Comparison result{};
};

struct CheckReport {
  bool passed = true;  ///< every step did
  std::vector<StepCheck> steps{};
  /// For each output, its relative L2 error against the whole graph computed in float64.
  std::vector<double> output_errors{};
};

/// Runs `plan` once, leaving its results in `outputs`, and checks each step on that step's actual
/// inputs. `oracle` is the backend "reference".
KBAY_API CheckReport check(const Plan& plan, std::span<const Tensor> inputs,
                           std::span<const Tensor> outputs, const Backend& oracle);

}  // namespace kbay
