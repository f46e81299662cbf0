#include "plan/pending_step.hpp"

#include "base/layout.hpp"

namespace kbay::detail {

PendingStep::PendingStep(const WorkGraph& graph, const Offer& accepted, const Region& neighbourhood,
                         const std::vector<NodeId>& members)
    : offer(accepted), info(offer.info(neighbourhood)) {
  for (const int node : offer.nodes) nodes.push_back(members[node]);
  region = Region(graph, nodes);
  moved.resize(region.tensors.size());
  requests.resize(region.tensors.size());

  std::unordered_map<ValueId, const LayoutRequest*> wanted;
  for (const LayoutRequest& request : offer.layouts)
    wanted[neighbourhood.tensors[request.tensor].value] = &request;
  for (std::size_t i = 0; i < region.tensors.size(); ++i) {
    const auto request = wanted.find(region.tensors[i].value);
    if (request != wanted.end() && region.tensors[i].has_memory()) apply(*request->second, i);
  }

  for (int node = 0; node < std::ssize(region.nodes); ++node) {
    const std::vector<ValueId>& inputs = region.nodes[node].inputs;
    for (std::size_t position = 0; position < inputs.size(); ++position) {
      const RegionTensor& input = region.tensors[inputs[position]];
      if (input.is_input() && !moved[inputs[position]])
        reads_.emplace(graph.values[input.value].place.storage, Read{node, position});
    }
  }
}

void PendingStep::apply(const LayoutRequest& request, std::size_t index) {
  RegionTensor& tensor = region.tensors[index];
  TensorSpec& spec = tensor.spec;
  requests[index] = &request;
  tensor.packed = !request.packed_format.empty();
  if (!request.strides.empty() && !same_strides(spec.shape, spec.strides, request.strides)) {
    spec.strides = request.strides;
  } else if (spec.alignment >= request.alignment) {
    return;
  }
  if (may_overlap_itself(spec.shape, spec.strides)) spec.strides = dense_strides(spec.shape);
  spec = {spec.dtype, spec.shape, spec.strides, kMaxAlignment};
  tensor.literal.reset();
  moved[index] = true;
}

bool PendingStep::may_write_destination(const WorkGraph& graph, std::size_t output) const {
  const RegionTensor& result = region.tensors[output];
  const ValueId state = graph.state_of(result.value);
  if (state == kNone) return true;
  for (const NodeId reader : graph.pending_readers(state)) {
    if (std::find(nodes.begin(), nodes.end(), reader) == nodes.end()) return false;
  }

  const std::vector<ValueId>& siblings = region.nodes[result.producer].outputs;
  const auto is_harmless = [&](const auto& entry) {
    const Read& read = entry.second;
    const RegionTensor& input = region.tensors[region.nodes[read.node].inputs[read.position]];
    const bool paired = read.node == result.producer && read.position < siblings.size() &&
                        siblings[read.position] == static_cast<ValueId>(output);
    const bool is_pointwise = region.nodes[result.producer].op->kind == OpKind::pointwise;
    return offer.has(KBAY_NOTE_IN_PLACE) && (siblings.size() == 1 || paired) &&
           (is_pointwise || read.node == result.producer) &&
           graph.values[input.value].place.offset == 0 && input.spec.shape == result.spec.shape &&
           same_strides(input.spec.shape, input.spec.strides, result.spec.strides);
  };
  const auto [first, last] = reads_.equal_range(graph.values[state].place.storage);
  return std::all_of(first, last, is_harmless);
}

Placement PendingStep::reusable_operand(const WorkGraph& graph) const {
  const Node& node = region.nodes[0];
  if (!offer.has(KBAY_NOTE_IN_PLACE) || nodes.size() > 1 || node.outputs.size() > 1 ||
      node.op->indices == nullptr || moved[node.inputs[0]])
    return {};
  const RegionTensor& operand = region.tensors[node.inputs[0]];
  const TensorSpec& result = region.tensors[node.outputs[0]].spec;
  const WorkValue& value = graph.values[operand.value];
  // Exclude views, because other views may alias the same storage.
  const bool is_alone = graph.storages[value.place.storage].kind == Storage::Kind::temporary &&
                        graph.nodes[value.producer].op->kind != OpKind::view &&
                        !value.destination && reads_.count(value.place.storage) == 1 &&
                        graph.pending_readers(operand.value) == nodes;
  return is_alone && operand.spec == result ? value.place : Placement{};
}

}  // namespace kbay::detail
