#pragma once

#include <kbay/check.hpp>

#include "check/oracle.hpp"
#include "check/sample.hpp"

namespace kbay::detail {

/// Host copies of a region's tensors, indexed like Region::tensors. Unneeded entries are empty.
using HostTensors = std::vector<Tensor>;

/// A host copy that keeps broadcast axes at stride 0 instead of materializing them.
Tensor host_copy(const Tensor& tensor);

/// The elements at which two results for the same region differ most: at most one per output.
std::vector<Element> furthest_apart(const Region& region, const HostTensors& a,
                                    const HostTensors& b);

struct Verdict {
  Comparison comparison{};  ///< for the failing output, or else the one with the largest error
  int tensor = 0;

  [[nodiscard]] bool passed() const { return comparison.passed; }
};

/// Checks results against the reference values and error bounds for a sample of a region.
class StepChecker {
 public:
  /// Literals need not be among the `inputs`.
  StepChecker(const Oracle& oracle, const Region& region, Sample sample, const HostTensors& inputs);

  [[nodiscard]] Verdict judge(const HostTensors& outputs) const;
  /// Compares with another engine's results, which may have as much error in the opposite
  /// direction.
  [[nodiscard]] Verdict judge(const HostTensors& outputs, const HostTensors& others) const;

 private:
  [[nodiscard]] Verdict judge_against(const HostTensors& outputs,
                                      const std::vector<Expected>& expected) const;

  const Region& region_;
  Sample sample_;
  std::vector<Expected> expected_;
};

}  // namespace kbay::detail
