#include <algorithm>
#include <set>

#include "base/access.hpp"
#include "plan/execution.hpp"

namespace kbay {

using namespace detail;

void pack_constants(const std::vector<Plan>& plans, std::map<std::string, Tensor>& constants) {
  struct Use {
    Execution* execution;
    std::size_t input;
  };
  std::deque<Execution> executions;
  std::map<std::string, std::vector<Use>> uses;
  std::set<std::string> still_needed;  // sources of derived inputs that cannot be computed yet
  for (const Plan& plan : plans) {
    const std::shared_ptr<const PlanData>& data = Access::data(plan);
    Execution& execution = executions.emplace_back(data, data->device->own_stream());
    for (std::size_t input = 0; input < data->inputs.size(); ++input)
      uses[data->inputs[input].name].push_back({&execution, input});

    std::vector<Tensor> inputs;
    for (const Port& port : data->inputs)
      inputs.push_back(constants.contains(port.name) ? constants.at(port.name) : Tensor());
    for (std::size_t index = 0; index < data->derived.size(); ++index) {
      const std::vector<int>& sources = data->derived[index].sources;
      if (std::ranges::all_of(sources, [&](int source) { return !!inputs[source]; })) {
        execution.derive(index, inputs);
      } else {
        for (const int source : sources) still_needed.insert(data->inputs[source].name);
      }
    }
  }

  for (auto& [name, tensor] : constants) {
    const auto found = uses.find(name);
    if (found == uses.end() || !tensor.spec().constant) continue;
    bool needs_original = still_needed.contains(name);
    for (const auto& [execution, input] : found->second) {
      execution->pack(input, tensor);
      needs_original = needs_original || execution->plan().read_unpacked[input];
    }
    if (!needs_original) tensor = packed_forms_of(tensor);
  }
}

}  // namespace kbay
