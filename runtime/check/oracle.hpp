#pragma once

#include <kbay/backend.hpp>
#include <limits>

#include "check/reference_op.hpp"

namespace kbay::detail {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A tensor's exact values, and how far from them a correct engine may be.
struct Expected {
  DType dtype = DType::f64;  ///< the type that it has in the graph
  Tensor values{};           ///< dense, and f64 for every floating type
  Tensor bound{};            ///< f64, for each element; empty where the values are exact
  bool tf32 = false;         ///< its op may round its inputs to TF32
  double pessimism = 1;      ///< the bound, over what it would be if roundings were independent

  static Expected exactly(const Tensor& tensor);
};

/// The further rounding that some steps have declared.
struct DeclaredRounding {
  bool tf32 = false;
  bool winograd = false;
  bool flushes_subnormals = false;

  DeclaredRounding() = default;
  DeclaredRounding(const StepInfo& step, const PlanOptions& options)
      : flushes_subnormals(options.flush_subnormals) {
    add(step);
  }
  void add(const StepInfo& step) {
    tf32 = tf32 || step.tf32;
    winograd = winograd || step.winograd;
  }
  auto operator<=>(const DeclaredRounding&) const = default;
};

/// Evaluates one node at a time in float64. docs/numerics.md derives the bounds.
class Oracle {
 public:
  explicit Oracle(Backend backend, DeclaredRounding declared = {})
      : backend_(std::move(backend)), declared_(declared) {}

  [[nodiscard]] std::vector<Tensor> evaluate(const Node& node,
                                             const std::vector<Tensor>& inputs) const;
  [[nodiscard]] std::vector<Expected> evaluate_with_bounds(
      const Node& node, const std::vector<Expected>& inputs,
      const std::vector<DType>& output_types) const;

  /// Where subnormals may be flushed, widens their bounds to take in zero.
  [[nodiscard]] Expected as_read(Expected expected) const;
  /// The same for a result, where an op that only moves bits may also leave a subnormal for a zero.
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

/// The most that rounding to `dtype` may lose, absolutely, near zero.
double underflow_error(DType dtype);

}  // namespace kbay::detail
