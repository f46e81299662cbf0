#pragma once

#include <kbay/backend.hpp>
#include <kbay/io.hpp>

namespace kbay {

/// The first step at which the results of two backends differ.
struct Difference {
  std::size_t index = 0;  ///< index into Plan::steps()
  StepInfo step{};
  int line = 0;   ///< graph text line of the step's first op, or 0
  Shape worst{};  ///< index of the element that differs most
  double value = 0;
  double other_value = 0;
  /// A readable summary, which also says which backend agrees with the float64 reference.
  std::string reason{};

  /// A minimal reproducer: the step as graph text, with its inputs, shrunk as far as the two
  /// backends still differ.
  std::string graph{};
  NamedTensors inputs{};
};

/// Runs `plan` step by step, and has `other` compute each step from that step's actual inputs. Two
/// results differ if they are further apart than rounding can explain. Like any run, this updates
/// the inputs that the graph overwrites.
///
/// If `other` is the plan's own backend, the steps of third-party plugins, and of engines that are
/// named in PlanOptions::engines, are compared with the backend's stock engines.
KBAY_API std::optional<Difference> diff(const Plan& plan, std::span<const Tensor> inputs,
                                        const Backend& other);

}  // namespace kbay
