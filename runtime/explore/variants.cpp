#include "explore/variants.hpp"

#include <kbay/ops.hpp>
#include <set>

#include "base/access.hpp"
#include "base/layout.hpp"
#include "check/oracle.hpp"
#include "graph/autocast.hpp"
#include "graph/parse.hpp"
#include "plan/plan_data.hpp"

namespace kbay::detail {
namespace {

std::int64_t bytes_of(const Type& type) { return element_count(type.shape) * size_of(type.dtype); }

Graph copy_of(const Graph& graph) {
  return Access::make<Graph>(std::make_shared<GraphData>(*Access::data(graph)));
}

/// Constant inputs are replaced by inputs of the low dtype.
void autocast_outputs(Graph& mixed, DType low) {
  const std::shared_ptr<GraphData>& data = Access::data(mixed);
  std::vector<Value> results;
  for (const GraphPort& output : data->outputs)
    results.push_back(Access::value(data, output.value));
  if (results.empty()) return;
  results = autocast(results, low, [&](const Value& input, DType) {
    Port port = data->inputs[data->values[Access::id(input)].input].port;
    if (!port.spec.constant) return cast(input, low);
    return mixed.input(cat(port.name, kLowSuffix),
                       {.dtype = low, .shape = port.spec.shape, .constant = true});
  });
  for (std::size_t i = 0; i < results.size(); ++i) data->outputs[i].value = Access::id(results[i]);
}

}  // namespace

AnalyzedGraph analyze(std::string_view text, const std::vector<Port>& inputs,
                      const std::map<std::string, std::int64_t>& sizes, std::optional<DType> low) {
  std::map<std::string, TensorSpec> known;
  for (const Port& port : inputs) known[port.name] = port.spec;
  AnalyzedGraph analyzed;
  std::map<ValueId, Value> mixed_losses;
  const auto apply_grad = [&](std::vector<Value> operands) {
    if (low) {
      const auto [entry, added] = mixed_losses.try_emplace(Access::id(operands[0]));
      if (added) entry->second = kbay::autocast(operands[0], *low);
      operands[0] = entry->second;
    }
    std::vector<Value> gradients = apply_all("grad", operands);
    for (std::size_t i = 0; i < gradients.size(); ++i)
      analyzed.gradients.emplace_back(operands[i + 1], gradients[i]);
    return gradients;
  };
  analyzed.graph =
      parse_text(text, {.find = among(known), .sizes = sizes, .apply_grad = apply_grad});
  if (low && analyzed.gradients.empty()) autocast_outputs(analyzed.graph, *low);
  for (GraphPort& output : Access::data(analyzed.graph)->outputs) {
    if (const auto found = mixed_losses.find(output.value); found != mixed_losses.end())
      output.value = Access::id(found->second);
  }
  return analyzed;
}

std::vector<std::string> weights_of(const AnalyzedGraph& analyzed) {
  std::set<ValueId> sources;
  for (const auto& [source, gradient] : analyzed.gradients) sources.insert(Access::id(source));
  std::vector<std::string> names;
  for (const auto& [port, value] : Access::data(analyzed.graph)->inputs) {
    if (port.spec.constant || sources.contains(value)) names.push_back(port.name);
  }
  return names;
}

std::vector<Tensor> exact_outputs(const Graph& graph, std::span<const Tensor> inputs,
                                  const Backend& oracle) {
  return evaluate_graph(Oracle(oracle), *Access::data(graph), inputs);
}

std::int64_t bytes_in_use(const Plan& handle) {
  const PlanData& plan = *Access::data(handle);
  std::set<StorageId> used;
  for (const Step& step : plan.steps) {
    for (const Operand& operand : step.operands) used.insert(operand.storage);
  }
  used.erase(kNone);
  std::int64_t bytes = plan.workspace_bytes;
  for (const StorageId id : used) {
    const Storage& storage = plan.storages[id];
    if (storage.kind != Storage::Kind::input && storage.kind != Storage::Kind::output) continue;
    const TensorSpec& spec = storage.kind == Storage::Kind::input
                                 ? plan.input_port(storage.index).spec
                                 : plan.outputs[storage.index].spec;
    bytes += bytes_of({spec.dtype, spec.shape});
  }
  return bytes;
}

std::optional<TrainingMemory> training_memory(const Backend& backend, const AnalyzedGraph& analyzed,
                                              const PlanOptions& options) {
  Graph passes = copy_of(analyzed.graph);
  GraphData& data = *Access::data(passes);
  if (analyzed.gradients.empty()) return std::nullopt;
  // With the update removed and the gradients as outputs, the workspace holds just the activations.
  TrainingMemory memory;
  std::set<ValueId> parameters;
  NodeId last = kNone;
  data.outputs.clear();
  data.output_names.clear();
  for (const auto& pair : analyzed.gradients) {
    const ValueId source = Access::id(pair.first);
    const ValueId gradient = Access::id(pair.second);
    if (data.values[source].input == kNone || !parameters.insert(source).second) continue;
    memory.parameters += bytes_of(data.values[source].type);
    memory.gradients += bytes_of(data.values[gradient].type);
    passes.output(cat("gradient.", source), Access::value(Access::data(passes), gradient));
    last = std::max(last, data.values[gradient].producer);
  }
  for (const ValueId state : data.overwritten)
    memory.optimizer_state += parameters.contains(state) ? 0 : bytes_of(data.values[state].type);
  data.nodes.resize(last + 1);
  memory.activations = backend.plan(passes, options).workspace_bytes();
  return memory;
}

}  // namespace kbay::detail
