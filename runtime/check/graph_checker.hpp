// Exported only for the `kbay` command.
#pragma once

#include <kbay/check.hpp>

namespace kbay::detail {

struct Expected;

/// Checks results for a whole graph, however they were computed. The error bounds of the ops are
/// carried through the graph, as they are through a fused step.
class KBAY_API GraphChecker {
 public:
  /// `oracle` evaluates each op in float64. `inputs` are on the host, in the graph's order.
  GraphChecker(const Graph& graph, std::span<const Tensor> inputs, const Backend& oracle);

  [[nodiscard]] Comparison judge(std::size_t output, const Tensor& result) const;

 private:
  std::vector<std::shared_ptr<const Expected>> outputs_;
  bool is_one_op_ = false;
};

}  // namespace kbay::detail
