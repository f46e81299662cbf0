#pragma once

#include <kbay/backend.hpp>

#include "graph/graph_data.hpp"

namespace kbay::detail {

/// One node on the reference backend. Bounding an error takes up to 20 evaluations of a node,
/// which share one plan.
class ReferenceOp {
 public:
  ReferenceOp(const Backend& backend, const Node& node) : node(node), backend_(backend) {}

  /// Returns the results, with all floating-point ones as f64.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs);

  const Node& node;

 private:
  void plan_for(const std::vector<Tensor>& inputs);

  const Backend& backend_;
  std::vector<TensorSpec> specs_;
  std::optional<Plan> plan_;
  std::optional<Context> context_;
};

}  // namespace kbay::detail
