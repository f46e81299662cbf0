// Checks that a custom op's reference, decomposition and gradient agree.
#include <kbay/plugin.h>

#include <cmath>

#include "base/abi.hpp"
#include "base/message.hpp"
#include "conform/kit.hpp"

namespace kbay::conform {
namespace {

using detail::cat;
using Status = Verdict::Status;

std::vector<Tensor> run(const Plan& plan, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> outputs = plan.make_outputs(inputs);
  Context context(plan);
  plan.run(context, inputs, outputs);
  context.synchronize();
  return outputs;
}

std::vector<Tensor> random_inputs_for(const Graph& graph, std::uint64_t seed) {
  std::vector<Tensor> inputs;
  for (const Port& port : graph.inputs()) {
    const Tensor noise = Tensor::random(port.spec.dtype, port.spec.shape, seed++, port.index_limit);
    inputs.push_back(port.spec.constant ? noise.as_constant() : noise);
  }
  return inputs;
}

Verdict check_decomposition(const TestTarget& subject, const std::string& text) {
  const Graph graph = Graph::parse(text);
  const Plan parts = subject.oracle.plan(graph, {.exclude = {"reference/defined"}});
  const std::vector<Tensor> inputs = random_inputs_for(graph, 0);
  const std::vector<double> errors =
      check(parts, inputs, parts.make_outputs(inputs), subject.oracle).output_errors;
  const std::map<DType, double> limits{
      {DType::f64, 1e-13}, {DType::f32, 1e-5}, {DType::f16, 1e-3}, {DType::bf16, 8e-3}};
  for (std::size_t i = 0; i < errors.size(); ++i) {
    const auto limit = limits.find(parts.outputs()[i].spec.dtype);
    if (!(errors[i] <= (limit == limits.end() ? 0 : limit->second)))
      return Verdict::of_fault(cat("the decomposition is off the reference by ", errors[i], " in '",
                                   parts.outputs()[i].name, "'"));
  }
  return {};
}

/// Compares the gradient with finite differences along a random direction in each f64 input. The
/// loss is a randomly weighted sum of the f64 outputs.
Verdict check_gradient(const TestTarget& subject, const std::string& text) {
  const Graph plain = Graph::parse(text);
  std::string loss = "0";
  std::string weights;
  for (const Port& port : plain.outputs()) {
    if (port.spec.dtype != DType::f64) continue;
    weights += cat("\nweight.", port.name, ": ", port.spec);
    loss += cat(" + sum(", port.name, " * weight.", port.name, ")");
  }
  if (weights.empty()) return {Status::declined, "only a case in f64 is differentiated"};
  const std::string forward = cat(text, weights, "\nthe.loss = ", loss);
  const Plan total = subject.oracle.plan(Graph::parse(forward + "\nreturn the.loss"));
  const std::vector<Tensor> inputs = random_inputs_for(total.graph(), 0);
  for (std::size_t i = 0; const Port& port : plain.inputs()) {
    const std::size_t input = i++;
    if (port.spec.dtype != DType::f64) continue;
    const Graph backward = Graph::parse(
        cat(forward, "\nthe.slope = grad(the.loss, ", port.name, ")\nreturn the.slope"));
    const std::vector<double> slopes =
        run(subject.oracle.plan(backward), inputs)[0].to_vector<double>();
    const std::vector<double> direction =
        Tensor::random(DType::f64, port.spec.shape, 99).to_vector<double>();
    const auto loss_at = [&](double shift) {
      std::vector<double> values = inputs[input].to_vector<double>();
      for (std::size_t at = 0; at < values.size(); ++at) values[at] += shift * direction[at];
      std::vector<Tensor> moved = inputs;
      moved[input] = Tensor::from(values, port.spec.shape).as_constant();
      return run(total, moved)[0].to_vector<double>()[0];
    };
    constexpr double kStep = 1e-6;
    const double expected = (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep);
    double found = 0;
    double size = 1;
    for (std::size_t at = 0; at < slopes.size(); ++at) {
      found += slopes[at] * direction[at];
      size += std::abs(slopes[at] * direction[at]);
    }
    if (!(std::abs(found - expected) <= 1e-6 * size))
      return Verdict::of_fault(cat("the gradient for '", port.name, "' gives a slope of ", found,
                                   ", and finite differences give ", expected));
  }
  return {};
}

}  // namespace

void add_op_items(std::vector<Item>& items, const TestTarget& subject, const PluginStatus& plugin) {
  const auto* const api =
      static_cast<const kbay_ops_api*>(extension_of(plugin, KBAY_OPS_EXTENSION));
  for (int i = 0; api != nullptr && i < api->op_count; ++i) {
    const kbay_op op = detail::read_sized(*api->ops[i]);
    std::vector<Case> rows;
    for (const char* const* next = op.cases; next != nullptr && *next != nullptr; ++next) {
      const std::string text = *next;
      rows.insert(rows.end(), {{text}, {text, Data::special}});
      const std::string id = cat(op.name, "-", rows.size() - 1);
      const auto run_reference = [&subject, text] {
        return Verdict::of_fault(
            run_trial({subject.oracle, subject.oracle}, {text}, Layout::padded).failure);
      };
      items.push_back({id + "-reference", text, run_reference, true, DrawnCase{text}});
      if (op.decompose != nullptr)
        items.push_back({id + "-decomposition", text,
                         [&subject, text] { return check_decomposition(subject, text); }, true});
      if (op.decompose != nullptr || op.gradient != nullptr)
        items.push_back(
            {id + "-gradient", text, [&subject, text] { return check_gradient(subject, text); }});
    }
    if (rows.empty())
      items.push_back(
          {op.name, "its cases", [] { return Verdict::of_fault("the op lists no cases"); }});
    add_graph_items(items, subject, op.name, rows);
  }
}

}  // namespace kbay::conform
