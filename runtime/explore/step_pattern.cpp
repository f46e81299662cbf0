#include "explore/step_pattern.hpp"

#include <set>

#include "base/access.hpp"
#include "plan/choice.hpp"
#include "plan/traversal.hpp"

namespace kbay::detail {
namespace {

using Pattern = nlohmann::ordered_json;

Pattern node_pattern(const kbay_node& node) {
  Pattern attributes = Pattern::object();
  for (const kbay_attribute* attribute : std::span(node.attributes, node.attribute_count)) {
    attributes[attribute->name] =
        attribute->kind == KBAY_ATTRIBUTE_REAL
            ? std::vector{attribute->real}
            : std::vector<double>(attribute->ints, attribute->ints + attribute->count);
  }
  return {{"op", node.op},
          {"inputs", std::vector(node.inputs, node.inputs + node.input_count)},
          {"outputs", std::vector(node.outputs, node.outputs + node.output_count)},
          {"attributes", attributes}};
}

/// The number of the input or output that a tensor of the step is.
int argument_of(const WorkGraph& graph, const RegionTensor& tensor) {
  const WorkValue& value = graph.values[tensor.value];
  const Placement& place = tensor.is_input() ? value.place : value.destination;
  const Storage* const storage = place ? &graph.storages[place.storage] : nullptr;
  if (storage != nullptr && place.offset == 0 && storage->kind == Storage::Kind::input)
    return storage->index;
  if (storage != nullptr && place.offset == 0 && storage->kind == Storage::Kind::output)
    return static_cast<int>(graph.inputs.size()) + storage->index;
  fail(ErrorCode::unsupported, "a tensor of its step, ", tensor.spec,
       ", is not a whole input or output of the graph");
}

}  // namespace

Pattern step_pattern(const Backend& backend, const Graph& graph) {
  const PlanOptions options;
  const RewrittenGraph rewritten =
      Planner(Access::data(backend), options).rewrite(*Access::data(graph));
  if (!rewritten.folded.empty())
    fail(ErrorCode::unsupported, "a part of it depends only on constants, and is computed ahead");
  const WorkGraph lowered(*rewritten.graph, kMaxAlignment);
  std::vector<NodeId> pending;
  for (NodeId id = 0; id < std::ssize(lowered.nodes); ++id) {
    if (!lowered.nodes[id].done && lowered.nodes[id].op->kind != OpKind::view)
      pending.push_back(id);
  }
  if (pending.empty()) fail(ErrorCode::unsupported, "it computes nothing");
  const std::vector<NodeId> members = neighbourhood_of(lowered, pending[0], true);
  for (const NodeId id : pending) {
    if (std::ranges::count(members, id) == 0)
      fail(ErrorCode::unsupported, "the planner never offers ", lowered.nodes[pending[0]].op->name,
           " and the ", lowered.nodes[id].op->name, " at line ", lowered.nodes[id].line,
           " as one step");
  }

  const Region region(lowered, members);
  const AbiGraph abi(region.nodes, region.abi_tensors());
  Pattern pattern;
  for (const kbay_node* node : std::span(abi.get()->nodes, abi.get()->node_count))
    pattern["nodes"].push_back(node_pattern(*node));
  std::set<int> arguments;
  for (const RegionTensor& tensor : region.tensors) {
    Pattern& entry =
        pattern["tensors"].emplace_back(Pattern{{"dtype", to_string(tensor.spec.dtype)},
                                                {"shape", tensor.spec.shape},
                                                {"strides", tensor.spec.strides}});
    if (tensor.literal) {
      entry["literal"] = *tensor.literal;
    } else if (tensor.has_memory()) {
      entry["argument"] = argument_of(lowered, tensor);
      if (!arguments.insert(entry["argument"].get<int>()).second)
        fail(ErrorCode::unsupported, "it reads one input through two different views");
    }
  }
  if (arguments.size() != lowered.inputs.size() + lowered.outputs.size())
    fail(ErrorCode::unsupported, "its step does not use every input and output");
  return pattern;
}

}  // namespace kbay::detail
