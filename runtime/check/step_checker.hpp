#pragma once

#include <kbay/check.hpp>

#include "check/oracle.hpp"
#include "check/sample.hpp"

namespace kbay::detail {

/// A region's tensors on the host, by their numbers in it. Those that do not matter are empty.
using HostTensors = std::vector<Tensor>;

/// A copy on the host that does not spell out a broadcast.
Tensor host_copy(const Tensor& tensor);

/// Where two results for the same region are furthest apart: at most one element of each output.
std::vector<Element> furthest_apart(const Region& region, const HostTensors& a,
                                    const HostTensors& b);

struct Verdict {
  Comparison comparison{};  ///< of the output that fails, or else of the one with most error
  int tensor = 0;

  [[nodiscard]] bool passed() const { return comparison.passed; }
};

/// The oracle's results for a sample of a region, with their bounds.
class StepChecker {
 public:
  /// Literals need not be among the `inputs`.
  StepChecker(const Oracle& oracle, const Region& region, Sample sample, const HostTensors& inputs);

  [[nodiscard]] Verdict judge(const HostTensors& outputs) const;
  /// Against another engine's results, which may be as far off in the other direction.
  [[nodiscard]] Verdict judge(const HostTensors& outputs, const HostTensors& others) const;

 private:
  [[nodiscard]] Verdict judge_against(const HostTensors& outputs,
                                      const std::vector<Expected>& expected) const;

  const Region& region_;
  Sample sample_;
  std::vector<Expected> expected_;
};

}  // namespace kbay::detail
