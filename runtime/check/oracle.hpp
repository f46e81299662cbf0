#pragma once

#include <kbay/backend.hpp>
#include <limits>

#include "check/reference_op.hpp"

namespace kbay::detail {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A tensor's reference values, and the error bounds that a correct engine must meet.
struct Expected {
  DType dtype = DType::f64;      ///< its dtype in the graph
  Tensor values{};               ///< contiguous; f64 for every floating-point dtype
  Tensor bound{};                ///< per element, in f64; empty if the values are exact
  bool tf32 = false;             ///< its op may round its inputs to TF32
  double worst_case_factor = 1;  ///< the bound divided by the bound for independent rounding errors

  static Expected exactly(const Tensor& tensor);
};

/// Extra sources of rounding error that the steps under test have declared.
struct DeclaredRounding {
  bool tf32 = false;
  bool winograd = false;
  bool int8 = false;
  bool flushes_subnormals = false;

  DeclaredRounding() = default;
  DeclaredRounding(const StepInfo& step, const PlanOptions& options)
      : flushes_subnormals(options.flush_subnormals) {
    add(step);
  }
  void add(const StepInfo& step) {
    tf32 = tf32 || step.tf32;
    int8 = int8 || step.int8;
    winograd = winograd || step.winograd;
  }
  auto operator<=>(const DeclaredRounding&) const = default;
};

/// The reference for correctness checks: evaluates one node at a time in float64, with error
/// bounds. docs/numerics.md derives the bounds.
class Oracle {
 public:
  explicit Oracle(Backend backend, DeclaredRounding declared = {})
      : backend_(std::move(backend)), declared_(declared) {}

  [[nodiscard]] std::vector<Tensor> evaluate(const Node& node,
                                             const std::vector<Tensor>& inputs) const;
  [[nodiscard]] std::vector<Expected> evaluate_with_bounds(
      const Node& node, const std::vector<Expected>& inputs,
      const std::vector<DType>& output_types) const;

  /// If subnormals may be flushed, widens the bounds of subnormal inputs to include zero.
  [[nodiscard]] Expected as_read(Expected expected) const;
  /// The same for a result. An op that only copies bits may also leave a subnormal where zero is
  /// expected.
  [[nodiscard]] Expected as_written(Expected expected) const;

 private:
  [[nodiscard]] std::vector<Expected> evaluate_parts(const Node& node,
                                                     const std::vector<Expected>& inputs) const;
  void add_error_of_parts(ReferenceOp& op, const std::vector<Expected>& inputs,
                          std::vector<Expected>& outputs) const;
  void add_accumulation_error(ReferenceOp& op, const std::vector<Expected>& inputs,
                              Expected& output) const;
  static void add_propagated_error(ReferenceOp& op, const std::vector<Expected>& inputs,
                                   std::size_t which, Expected& output);

  Backend backend_;
  DeclaredRounding declared_;
};

/// Each output of the graph, with every node computed in float64 on its own.
std::vector<Tensor> evaluate_graph(const Oracle& oracle, const GraphData& graph,
                                   std::span<const Tensor> inputs);

/// The largest absolute error from rounding a value near zero to `dtype`.
double underflow_error(DType dtype);

}  // namespace kbay::detail
