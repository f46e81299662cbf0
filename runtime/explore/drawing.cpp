#include <set>

#include "base/access.hpp"
#include "explore/engine_report.hpp"
#include "plan/plan_data.hpp"

namespace kbay::detail {

Report drawing_of(const Plan& handle) {
  const PlanData& plan = *Access::data(handle);
  Report nodes = Report::array();
  const auto add = [&](std::string_view label, const TensorSpec& spec, const Report& step,
                       const std::set<int>& inputs, int line = 0) {
    nodes.push_back({{"label", label},
                     {"type", to_string(spec)},
                     {"step", step},
                     {"line", line},
                     {"inputs", inputs}});
    return static_cast<int>(nodes.size()) - 1;
  };
  // A plan has no view nodes, so edges are found from the last writer of each storage.
  std::map<StorageId, int> last_writer;
  for (StorageId id = 0; id < std::ssize(plan.inputs); ++id)
    last_writer[id] = add(plan.inputs[id].name, plan.inputs[id].spec, nullptr, {});
  for (const DerivedInput& derived : plan.derived) {
    const auto id = static_cast<StorageId>(nodes.size());
    last_writer[id] = add(derived.port.name, derived.port.spec, nullptr,
                          {derived.sources.begin(), derived.sources.end()});
  }
  const auto inputs_end = std::ssize(nodes);
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = plan.steps[index];
    const auto first = static_cast<int>(nodes.size());
    for (const Node& node : step.region.nodes) {
      std::set<int> inputs;
      for (const ValueId id : node.inputs) {
        const RegionTensor& tensor = step.region.tensors[id];
        const auto writer = last_writer.find(step.operands[id].storage);
        if (!tensor.is_input()) inputs.insert(first + tensor.producer);
        if (tensor.is_input() && writer != last_writer.end()) inputs.insert(writer->second);
      }
      add(node.op->name, step.region.tensors[node.outputs[0]].spec, index, inputs, node.line);
    }
    for (std::size_t id = 0; id < step.operands.size(); ++id) {
      if (step.region.tensors[id].escapes)
        last_writer[step.operands[id].storage] = first + step.region.tensors[id].producer;
    }
  }
  for (const auto& [id, writer] : last_writer) {
    const Storage& storage = plan.storages[id];
    if (storage.kind == Storage::Kind::temporary || writer < inputs_end) continue;
    const Port& port =
        (storage.kind == Storage::Kind::output ? plan.outputs : plan.inputs)[storage.index];
    add(port.name, port.spec, nullptr, {writer});
  }
  return nodes;
}

}  // namespace kbay::detail
