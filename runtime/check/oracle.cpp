#include "check/oracle.hpp"

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "plan/work_graph.hpp"

namespace kbay::detail {
namespace {

std::span<double> elements(const Tensor& tensor) {
  return {static_cast<double*>(tensor.mutable_data()), static_cast<std::size_t>(tensor.size())};
}

Tensor as_f64(const Tensor& tensor) {
  return tensor.dtype() == DType::f64 ? tensor : tensor.to_host(DType::f64);
}

std::span<double> bound_of(Expected& expected) {
  if (!expected.bound) {
    expected.bound = Tensor::empty(DType::f64, expected.values.shape());
    std::fill_n(elements(expected.bound).begin(), expected.bound.size(), 0.0);
  }
  return elements(expected.bound);
}

Tensor magnitudes(const Tensor& tensor) {
  Tensor result = tensor.to_host(DType::f64);
  for (double& value : elements(result)) value = std::abs(value);
  return result;
}

/// For the Winograd bound: replaces each weight magnitude by the largest in its 2D filter.
Tensor largest_taps(const Tensor& weights) {
  Tensor result = weights.to_host();
  const auto taps = static_cast<std::size_t>(weights.shape()[2] * weights.shape()[3]);
  for (std::span<double> rest = elements(result); !rest.empty(); rest = rest.subspan(taps))
    std::ranges::fill(rest.first(taps), std::ranges::max(rest.first(taps)));
  return result;
}

std::vector<Tensor> values_of(const std::vector<Expected>& inputs) {
  std::vector<Tensor> values;
  for (const Expected& input : inputs) values.push_back(input.values);
  return values;
}

double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) : kInfinity;
}

/// `input` with each element moved as near to `goal(i)` as its bound allows.
template <class Goal>
Tensor moved(const Expected& input, Goal goal) {
  const Tensor result = input.values.to_host(DType::f64);
  const std::span<double> values = elements(result);
  const std::span<const double> bound = elements(input.bound);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (bound[i] == kInfinity) {
      values[i] = goal(i);
    } else if (std::isfinite(values[i]) && !std::isnan(goal(i))) {
      values[i] = std::clamp(goal(i), values[i] - bound[i], values[i] + bound[i]);
    }
  }
  return input.values.dtype() == DType::f64 ? result : result.to_host(input.values.dtype());
}

/// The points within an input's error interval where the op's result may change most: first the two
/// ends, then the points nearest to zero and to the other operand.
std::vector<Tensor> probes(const Node& node, const std::vector<Expected>& inputs,
                           std::size_t index) {
  std::vector<Tensor> points;
  for (const double goal : {-kInfinity, kInfinity, 0.0})
    points.push_back(moved(inputs[index], [&](std::size_t) { return goal; }));
  if (node.op->kind == OpKind::pointwise && inputs.size() == 2 &&
      inputs[0].values.shape() == inputs[1].values.shape()) {
    const Tensor other = as_f64(inputs[1 - index].values);
    points.push_back(
        moved(inputs[index], [goals = elements(other)](std::size_t i) { return goals[i]; }));
  }
  return points;
}

/// Widens `worst`, the largest changes at the probed points, for a periodic op, which may have an
/// extremum, a jump or a pole between those points. A change as large as the result itself makes
/// the bound infinite.
void widen_for_periodic(const Expected& input, const Tensor& exact, std::span<double> worst) {
  const std::span<const double> values = elements(exact);
  const std::span<const double> moves = elements(input.bound);
  for (std::size_t i = 0; i < worst.size(); ++i) {
    const double move = moves[moves.size() == worst.size() ? i : 0];
    if (moves.size() == worst.size() && move == 0) continue;
    worst[i] = worst[i] >= std::max(std::abs(values[i]), 1.0) ? kInfinity : 2 * (worst[i] + move);
  }
}

void allow_rounding(Expected& expected, DType half) {
  const DTypeTraits& format = traits_of(half);
  expected.bound = expected.bound.to_host();  // copy it: other consumers share the old bound
  const std::span<const double> values = elements(expected.values);
  const std::span<double> bound = elements(expected.bound);
  for (std::size_t i = 0; i < bound.size(); ++i) {
    if (std::isfinite(values[i]) && bound[i] > 0)
      bound[i] += format.roundoff * (std::abs(values[i]) + bound[i]) + format.underflow;
  }
}

/// Each element moves by at most half a step, which is 1/127 of the largest in its group.
Expected rounded_to_int8(Expected rows) {
  if (rows.bound)
    rows.bound = rows.bound.to_host();  // copy it: other consumers share the old bound
  const std::span<const double> values = elements(rows.values);
  const std::span<double> bound = bound_of(rows);
  for (std::size_t first = 0; first < bound.size(); first += kInt8Group) {
    double largest = 0;
    for (std::size_t i = first; i < first + kInt8Group; ++i)
      largest =
          std::isnan(values[i]) ? kInfinity : std::max(largest, std::abs(values[i]) + bound[i]);
    // Beside the scale's own rounding, a group of tiny numbers may count as zeros.
    for (double& error : bound.subspan(first, kInt8Group))
      error += largest * (1.0 / 254 + 0x1p-20) + 0x1p-100;
  }
  return rows;
}

void add_own_error(const Node& node, const std::vector<Expected>& inputs, Expected& output) {
  const Rounding rounding = node.op->rounding;
  if (rounding == Rounding::exact || rounding == Rounding::cast) return;
  const double unit = traits_of(compute_type(output.dtype)).roundoff;
  const bool elementary = rounding == Rounding::elementary || rounding == Rounding::periodic ||
                          rounding == Rounding::gated;
  const double relative = (elementary ? 64 : 4) * unit;
  const DTypeTraits& format = traits_of(output.dtype);
  const std::span<const double> values = elements(output.values);
  const std::span<double> bound = bound_of(output);
  const std::span<const double> x =
      rounding == Rounding::gated ? elements(inputs[0].values) : values;
  // An op with no error model gets a bound relative to its largest result, since any element may
  // suffer cancellation.
  double largest = 0;
  for (const double value : rounding == Rounding::normwise ? values : values.first(0))
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values[i])) continue;
    const double size = std::abs(values[i]);
    // The rounded value includes the inherited error.
    bound[i] += relative * (size + bound[i]) + format.underflow;
    bound[i] += 64 * unit * largest;
    // For x times a gate in [0,1] that has an absolute error, as 1 + erf(x) does.
    if (rounding == Rounding::gated) bound[i] += 4 * unit * std::min(std::abs(x[i]), 8.0);
    if (is_half(output.dtype)) bound[i] += format.roundoff * (size + bound[i]);
    if (size + bound[i] > format.largest) bound[i] = kInfinity;
  }
}

/// An engine may skip a convolution's zero padding, or multiply it by the second operand. So if
/// that operand has a NaN or an infinity, the affected output channels have no single correct
/// value.
void allow_specials_at_borders(const Node& node, const Tensor& second, Expected& output) {
  const bool for_input = node.op->name == "conv2d_input_grad";
  const bool for_weights = node.op->name == "conv2d_weight_grad";
  if (!for_input && node.attributes.get<Shape>("padding") == Shape{0, 0}) return;
  const Shape& from = second.shape();
  const Shape& to = output.values.shape();
  const std::int64_t groups = node.attributes.get<std::int64_t>("groups");
  std::vector<bool> reached(to[for_weights ? 0 : 1]);
  const std::span<const double> values = elements(second);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (std::isfinite(values[i])) continue;
    const std::int64_t outer = i / (from[2] * from[3]) / from[1];
    const std::int64_t inner = i / (from[2] * from[3]) % from[1];
    const std::int64_t group = outer * groups / from[0];
    reached[for_input ? group * from[1] + inner : (for_weights ? inner : outer)] = true;
  }
  if (std::ranges::none_of(reached, std::identity())) return;
  const std::span<double> bound = bound_of(output);
  const std::int64_t run = to[2] * to[3] * (for_weights ? to[1] : 1);
  for (std::int64_t i = 0; i < std::ssize(bound); ++i) {
    if (reached[i / run % std::ssize(reached)]) bound[i] = kInfinity;
  }
}

}  // namespace

double underflow_error(DType dtype) { return traits_of(dtype).underflow; }

Expected Expected::exactly(const Tensor& tensor) {
  return {tensor.dtype(), tensor.to_host(is_float(tensor.dtype()) ? DType::f64 : tensor.dtype())};
}

std::vector<Tensor> Oracle::evaluate(const Node& node, const std::vector<Tensor>& inputs) const {
  return ReferenceOp(backend_, node)(inputs);
}

Expected Oracle::as_read(Expected expected) const {
  if (!declared_.flushes_subnormals || !is_float(expected.dtype)) return expected;
  const double least = underflow_error(compute_type(expected.dtype));
  const auto is_subnormal = [&](double value) { return value != 0 && std::abs(value) < least; };
  const std::span<const double> values = elements(expected.values);
  if (std::ranges::none_of(values, is_subnormal)) return expected;
  const std::span<double> bound = bound_of(expected);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (is_subnormal(values[i])) bound[i] += std::abs(values[i]);
  }
  return expected;
}

Expected Oracle::as_written(Expected expected) const {
  if (!declared_.flushes_subnormals || !is_float(expected.dtype)) return expected;
  const double least = underflow_error(compute_type(expected.dtype));
  const std::span<const double> values = elements(expected.values);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (std::abs(values[i]) < least) bound_of(expected)[i] += least;
  }
  return expected;
}

std::vector<Expected> Oracle::evaluate_with_bounds(const Node& node,
                                                   const std::vector<Expected>& inputs,
                                                   const std::vector<DType>& output_types) const {
  if (output_types.size() > 1 && node.op->decompose != nullptr &&
      (node.op->rounding != Rounding::as_decomposed ||
       !std::ranges::all_of(output_types, is_float)))
    return evaluate_parts(node, inputs);
  std::vector<Expected> outputs;
  ReferenceOp op(backend_, node);
  for (const Tensor& values : op(values_of(inputs)))
    outputs.push_back({output_types[outputs.size()], values});
  if (node.op->rounding == Rounding::as_decomposed) {
    add_error_of_parts(op, inputs, outputs);
    return outputs;
  }
  if (node.op->rounding == Rounding::accumulated && is_float(outputs[0].dtype)) {
    add_accumulation_error(op, inputs, outputs[0]);
  } else {
    for (std::size_t i = 0; i < outputs.size(); ++i)
      add_propagated_error(op, inputs, i, outputs[i]);
  }
  for (Expected& output : outputs) {
    const std::span<const double> bound =
        output.bound ? elements(output.bound) : std::span<double>();
    if (std::all_of(bound.begin(), bound.end(), [](double error) { return error == 0; }))
      output.bound = {};
  }
  for (Expected& output : outputs) {
    if (is_float(output.dtype)) add_own_error(node, inputs, output);
  }
  return outputs;
}

// One result may depend on how another was rounded, which only the decomposition makes explicit.
std::vector<Expected> Oracle::evaluate_parts(const Node& node,
                                             const std::vector<Expected>& inputs) const {
  std::vector<TensorSpec> specs;
  for (const Expected& input : inputs) specs.push_back({input.dtype, input.values.shape()});
  const Graph parts = decomposition_of(node, specs);
  const GraphData& graph = *Access::data(parts);
  std::vector<Expected> values(graph.values.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i].value] = inputs[i];
  if (declared_.int8 && node.op->block_format != BlockFormat::none && inputs.size() == 2)
    values[graph.inputs[0].value] = rounded_to_int8(inputs[0]);
  for (const Node& part : graph.nodes) {
    std::vector<Expected> operands;
    for (const ValueId input : part.inputs) operands.push_back(values[input]);
    std::vector<DType> types;
    for (const ValueId output : part.outputs) types.push_back(graph.values[output].type.dtype);
    const bool is_rounded = node.op->rounds_between_products && is_half(inputs[0].dtype) &&
                            part.op->name == "matmul" && operands[0].bound;
    if (is_rounded) allow_rounding(operands[0], inputs[0].dtype);
    std::vector<Expected> results = evaluate_with_bounds(part, operands, types);
    if (is_rounded) allow_rounding(results[0], inputs[0].dtype);
    for (std::size_t i = 0; i < results.size(); ++i) values[part.outputs[i]] = results[i];
  }
  std::vector<Expected> outputs;
  for (const GraphPort& output : graph.outputs) outputs.push_back(values[output.value]);
  for (const Expected& value : values) {
    outputs[0].tf32 = outputs[0].tf32 || value.tf32;
    outputs[0].worst_case_factor = std::max(outputs[0].worst_case_factor, value.worst_case_factor);
  }
  return outputs;
}

// The expected values come from the op itself, and the error bounds from its decomposition.
void Oracle::add_error_of_parts(ReferenceOp& op, const std::vector<Expected>& inputs,
                                std::vector<Expected>& outputs) const {
  const Node& node = op.node;
  std::vector<Expected> parts = evaluate_parts(node, inputs);
  for (std::size_t which = 0; which < outputs.size(); ++which) {
    outputs[which].tf32 = parts[which].tf32;
    outputs[which].worst_case_factor = parts[which].worst_case_factor;
    const std::span<const double> own = elements(outputs[which].values);
    const std::span<const double> rounded = elements(parts[which].values);
    const std::span<const double> slack = bound_of(parts[which]);
    const std::span<double> allowed = bound_of(outputs[which]);
    for (std::size_t i = 0; i < allowed.size(); ++i)
      allowed[i] = slack[i] + distance(own[i], rounded[i]);
  }
  Expected& output = outputs[0];
  if (!node.op->weighted_input || !is_half(output.dtype)) return;

  std::vector<Tensor> operands = values_of(inputs);
  Tensor& weighted = operands[*node.op->weighted_input];
  weighted = magnitudes(weighted);
  const Tensor total = op(operands)[0];
  const std::span<const double> totals = elements(total);
  const DTypeTraits& format = traits_of(output.dtype);
  const std::span<const double> values = elements(output.values);
  const std::span<double> bound = bound_of(output);
  for (std::size_t i = 0; i < bound.size(); ++i) {
    if (std::isfinite(totals[i]) && totals[i] > 0)
      bound[i] += format.roundoff * (totals[i] + 2 * std::abs(values[i])) + format.underflow;
  }
}

// The op is linear in each input, so applying it to absolute values bounds both the terms of the
// sum and the propagated errors.
void Oracle::add_accumulation_error(ReferenceOp& op, const std::vector<Expected>& inputs,
                                    Expected& output) const {
  const Node& node = op.node;
  std::vector<Tensor> sizes;
  for (const Expected& input : inputs)
    sizes.push_back(is_float(input.dtype) ? magnitudes(input.values) : input.values);
  const std::span<double> bound = bound_of(output);
  const auto add = [&](const Tensor& result, double factor) {
    const std::span<const double> amounts = elements(result);
    const std::span<const double> values = elements(output.values);
    for (std::size_t i = 0; i < bound.size(); ++i) {
      // An infinite term makes the result NaN or infinite, which must match exactly. An infinite
      // input error still widens the bound.
      if (factor < 1 && !std::isfinite(values[i])) continue;
      bound[i] += std::isnan(amounts[i]) ? kInfinity : factor * amounts[i];
    }
  };

  const DTypeTraits& format = traits_of(compute_type(output.dtype));
  Shapes shapes;
  for (const Expected& input : inputs) shapes.push_back(input.values.shape());
  const auto terms =
      static_cast<double>(node.op->terms(shapes, output.values.shape(), node.attributes));
  const bool winograd = declared_.winograd && node.op->name == "conv2d";
  const Tensor total = op(winograd ? std::vector{sizes[0], largest_taps(sizes[1])} : sizes)[0];
  constexpr double kMostRoundings = 160;
  const double worst = std::min(8 + terms, kMostRoundings);
  add(total, worst * format.roundoff);
  output.worst_case_factor = std::max(1.0, worst / (8 + 2 * std::sqrt(terms))) * (winograd ? 3 : 1);
  output.tf32 = declared_.tf32 && output.dtype == DType::f32 && inputs.size() == 2;
  if (output.tf32) {
    add(total, 0x1p-9);  // TF32 keeps 10 mantissa bits, and may truncate them
    output.worst_case_factor = std::max(1.0, std::sqrt(terms) / 4);
  }
  const std::span<const double> totals = elements(total);
  for (std::size_t i = 0; i < bound.size(); ++i) {
    // A partial sum may overflow, and Winograd's transforms may compute inf - inf.
    if ((std::isfinite(totals[i]) && totals[i] > format.largest) ||
        (winograd && totals[i] == kInfinity))
      bound[i] = kInfinity;
  }
  if (node.op->name.starts_with("conv2d"))
    allow_specials_at_borders(node, inputs[1].values, output);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].bound) continue;
    std::vector<Tensor> errors = sizes;
    errors[i] = inputs[i].bound;
    add(op(errors)[0], 1);
    // Add this input's error to its magnitude, to cover its product with the next input's error.
    const std::span<const double> error = elements(inputs[i].bound);
    const std::span<double> size = elements(sizes[i]);
    for (std::size_t e = 0; e < size.size(); ++e) size[e] += error[e];
  }
}

void Oracle::add_propagated_error(ReferenceOp& op, const std::vector<Expected>& inputs,
                                  std::size_t which, Expected& output) {
  const Node& node = op.node;
  std::vector<std::size_t> inexact;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index].bound) inexact.push_back(index);
  }
  if (inexact.empty()) return;
  const std::span<double> bound = bound_of(output);
  const Tensor exact = as_f64(output.values);
  const auto widen = [&](std::span<double> worst, const std::vector<Tensor>& operands) {
    const Tensor probed = as_f64(op(operands)[which]);
    const std::span<const double> a = elements(exact);
    const std::span<const double> b = elements(probed);
    for (std::size_t i = 0; i < worst.size(); ++i)
      worst[i] = std::max(worst[i], distance(a[i], b[i]));
  };

  std::vector<std::vector<Tensor>> points;
  for (const std::size_t index : inexact) {
    std::vector<Tensor> operands = values_of(inputs);
    std::vector<double> worst(bound.size());
    for (const Tensor& probe : points.emplace_back(probes(node, inputs, index))) {
      operands[index] = probe;
      widen(worst, operands);
    }
    if (node.op->rounding == Rounding::periodic) widen_for_periodic(inputs[index], exact, worst);
    for (std::size_t i = 0; i < bound.size(); ++i) bound[i] += worst[i];
  }

  // Errors can also act together, as in a product of two factors that are both near zero.
  if (inexact.size() == 1 || node.op->kind != OpKind::pointwise) return;
  for (std::size_t corner = 0; corner < (std::size_t{1} << inexact.size()); ++corner) {
    std::vector<Tensor> operands = values_of(inputs);
    for (std::size_t i = 0; i < inexact.size(); ++i)
      operands[inexact[i]] = points[i][(corner >> i) & 1];
    widen(bound, operands);
  }
}

}  // namespace kbay::detail
