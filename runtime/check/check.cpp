#include "base/access.hpp"
#include "check/compare.hpp"
#include "check/stepper.hpp"

namespace kbay {

using namespace detail;

namespace {

Comparison check_step(const Backend& reference, Execution& execution, const Step& step) {
  const StepData data = run_step(execution, step);
  const StepChecker checker(
      Oracle(reference, DeclaredRounding(step.info, execution.plan().options)), step.region,
      Sample(step.region), data.inputs);
  return checker.judge(data.outputs).comparison;
}

}  // namespace

std::vector<Tensor> detail::evaluate_graph(const Oracle& oracle, const GraphData& graph,
                                           std::span<const Tensor> inputs) {
  const std::vector<bool> live = graph.live_nodes();
  std::vector<int> uses(graph.values.size());
  for (std::size_t id = 0; id < live.size(); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) uses[input] += live[id] ? 1 : 0;
  }
  for (const GraphPort& output : graph.outputs) ++uses[output.value];

  std::vector<Tensor> values(graph.values.size());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    values[graph.inputs[i].value] = Expected::exactly(inputs[i]).values;
  for (std::size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    const Node& node = graph.nodes[id];
    std::vector<Tensor> operands;
    for (const ValueId input : node.inputs)
      operands.push_back(--uses[input] == 0 ? std::move(values[input]) : values[input]);
    const std::vector<Tensor> results = oracle.evaluate(node, operands);
    for (std::size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = results[i];
  }
  std::vector<Tensor> outputs;
  for (const GraphPort& output : graph.outputs) outputs.push_back(values[output.value]);
  return outputs;
}

CheckReport check(const Plan& plan, std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                  const Backend& oracle_backend) {
  if (oracle_backend.name() != "reference")
    refuse("check: the oracle has to be 'reference', and is ", quote(oracle_backend.name()));
  const Oracle oracle(oracle_backend);
  Context context(plan);
  Execution& execution = *Access::data(context);
  execution.keep_derived_values();
  execution.bind(inputs, outputs);
  const PlanData& data = execution.plan();
  const std::vector<Tensor> exact = evaluate_graph(oracle, *data.source, inputs);

  CheckReport report;
  for (const Step& step : data.steps) {
    report.steps.push_back(
        {step.info, step.region.nodes[0].line, check_step(oracle_backend, execution, step)});
    report.passed = report.passed && report.steps.back().result.passed;
  }
  for (const DerivedInput& derived : data.derived) {
    std::vector<Tensor> sources;
    for (const int source : derived.sources) sources.push_back(inputs[source]);
    const auto recipe = Access::make<Plan>(derived.recipe->plan);
    const CheckReport own = check(recipe, sources, recipe.make_outputs(sources), oracle_backend);
    report.steps.insert(report.steps.end(), own.steps.begin(), own.steps.end());
    report.passed = report.passed && own.passed;
  }
  for (std::size_t i = 0; i < exact.size(); ++i) {
    report.output_errors.push_back(
        compare(outputs[i], {outputs[i].dtype(), exact[i]}, false).relative_error);
  }
  return report;
}

}  // namespace kbay
