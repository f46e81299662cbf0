#include "plan/region.hpp"

#include <algorithm>
#include <array>
#include <memory_resource>

#include "base/key.hpp"
#include "base/layout.hpp"

namespace kbay::detail {
namespace {

static_assert(static_cast<int>(DType::f64) == KBAY_F64 && static_cast<int>(DType::i8) == KBAY_I8);
static_assert(kMaxRank == KBAY_MAX_RANK && kMaxAlignment == KBAY_BUFFER_ALIGNMENT);

std::uint32_t flags_of(const RegionTensor& tensor) {
  return (tensor.spec.constant ? KBAY_TENSOR_CONSTANT : 0) |
         (tensor.escapes ? KBAY_TENSOR_ESCAPES : 0) | (tensor.packed ? KBAY_TENSOR_PACKED : 0);
}

/// Writes -1 for each size that a broadcast keeps, so that the node also fits a sample of its rows.
void name_only_new_sizes(Node& broadcast, const WorkGraph& graph) {
  Shape shape = graph.values[broadcast.outputs[0]].type.shape;
  const Shape& given = graph.values[broadcast.inputs[0]].type.shape;
  for (std::size_t axis = 0; axis < given.size(); ++axis) {
    std::int64_t& size = shape[shape.size() - given.size() + axis];
    if (size == given[axis]) size = -1;
  }
  broadcast.attributes.set("shape", shape);
}

RegionTensor input_tensor(const WorkGraph& graph, ValueId id) {
  const WorkValue& value = graph.values[id];
  const Storage& storage = graph.storages[value.place.storage];
  RegionTensor tensor{id,
                      {value.type.dtype, value.type.shape, value.place.strides,
                       graph.alignment_at(value.place), storage.constant}};
  if (storage.kind == Storage::Kind::literal && storage.bytes == 0)
    tensor.literal = graph.literals[storage.index];
  return tensor;
}

/// Contiguous strides with the axes in the given order, outermost first.
Strides strides_in_order(const Shape& shape, const Axes& order) {
  Strides strides(shape.size());
  std::int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= std::max<std::int64_t>(shape[*axis], 1);
  }
  return normalized({DType::u8, shape, strides}).strides;
}

/// Default strides for a result whose layout is not fixed. They avoid layout copies between
/// convolutions, and when attention heads are merged.
Strides free_strides(const Shape& shape, const Node& node,
                     const std::vector<RegionTensor>& tensors) {
  if (shape.size() != 4) return dense_strides(shape);
  const auto has_channels_last = [&](ValueId id) {
    const TensorSpec& input = tensors[id].spec;
    return input.shape.size() == 4 && input.shape[1] > 1 && input.strides[1] == 1 &&
           input.strides[input.shape[3] > 1 ? 3 : 2] > 1;
  };
  const MemoryOrder order = node.op->order;
  if (order == MemoryOrder::channels_last || (order == MemoryOrder::channels_as_inputs &&
                                              std::ranges::any_of(node.inputs, has_channels_last)))
    return strides_in_order(shape, {0, 2, 3, 1});
  const Strides& first = tensors[node.inputs[0]].spec.strides;
  return order == MemoryOrder::heads_as_queries && first[1] < first[2]
             ? strides_in_order(shape, {0, 2, 1, 3})
             : dense_strides(shape);
}

RegionTensor output_tensor(const WorkGraph& graph, ValueId id, std::span<const NodeId> members,
                           Strides free) {
  const WorkValue& value = graph.values[id];
  const auto outside = [&](NodeId consumer) {
    return !graph.nodes[consumer].done &&
           std::find(members.begin(), members.end(), consumer) == members.end();
  };
  // Unused results of a multi-output op still get memory, so that engines need no special case.
  return {.value = id,
          .spec = {value.type.dtype, value.type.shape,
                   value.destination ? Strides(value.destination.strides) : std::move(free),
                   value.destination ? graph.alignment_at(value.destination) : kMaxAlignment},
          .escapes = value.destination || value.consumers.empty() ||
                     std::any_of(value.consumers.begin(), value.consumers.end(), outside)};
}

}  // namespace

double RegionTensor::distinct_bytes() const {
  auto bytes = static_cast<double>(size_of(spec.dtype));
  for (std::size_t axis = 0; axis < spec.shape.size(); ++axis) {
    if (spec.strides[axis] != 0) bytes *= static_cast<double>(spec.shape[axis]);
  }
  return bytes;
}

Region::Region(const WorkGraph& graph, std::span<const NodeId> members) {
  std::size_t operands = 0;
  for (const NodeId id : members)
    operands += graph.nodes[id].inputs.size() + graph.nodes[id].outputs.size();
  nodes.reserve(members.size());
  tensors.reserve(operands + 1 - members.size());
  // The usual region fits in the buffer.
  std::array<std::byte, 4096> buffer;
  std::pmr::monotonic_buffer_resource arena(buffer.data(), buffer.size());
  std::pmr::unordered_map<ValueId, std::int32_t> local(&arena);
  for (const NodeId id : members) {
    Node& node = nodes.emplace_back(graph.nodes[id]);
    if (node.op->name == "broadcast") name_only_new_sizes(node, graph);
    for (ValueId& input : node.inputs) {
      const auto [entry, added] = local.try_emplace(input, tensors.size());
      if (added) tensors.push_back(input_tensor(graph, input));
      input = entry->second;
    }
    for (ValueId& output : node.outputs) {
      tensors.push_back(output_tensor(
          graph, output, members, free_strides(graph.values[output].type.shape, node, tensors)));
      tensors.back().producer = static_cast<int>(nodes.size()) - 1;
      output = local[output] = static_cast<std::int32_t>(tensors.size()) - 1;
    }
  }
}

bool Region::is_closed(const std::vector<int>& members) const {
  if (members.empty() || members[0] != 0 || members.back() >= std::ssize(nodes) ||
      std::ranges::adjacent_find(members, std::greater_equal()) != members.end())
    return false;
  const auto is_there = [&](ValueId input) {
    return tensors[input].is_input() ||
           std::ranges::binary_search(members, tensors[input].producer);
  };
  return std::ranges::all_of(
      members, [&](int member) { return std::ranges::all_of(nodes[member].inputs, is_there); });
}

Region Region::subset(const std::vector<int>& members) const {
  Region part;
  std::vector<ValueId> local(tensors.size(), kNone);
  const auto renumber = [&](ValueId& id) {
    if (local[id] == kNone) {
      local[id] = static_cast<ValueId>(part.tensors.size());
      RegionTensor& tensor = part.tensors.emplace_back(tensors[id]);
      const bool inside = std::ranges::binary_search(members, tensor.producer);
      tensor.producer = inside ? static_cast<int>(part.nodes.size()) - 1 : kNone;
      tensor.escapes = tensor.escapes && inside;
    }
    id = local[id];
  };
  for (const int member : members) {
    Node& node = part.nodes.emplace_back(nodes[member]);
    std::ranges::for_each(node.inputs, renumber);
    std::ranges::for_each(node.outputs, renumber);
  }
  for (int other = 0; other < std::ssize(nodes); ++other) {
    if (std::ranges::binary_search(members, other)) continue;
    for (const ValueId input : nodes[other].inputs) {
      if (local[input] != kNone && !part.tensors[local[input]].is_input())
        part.tensors[local[input]].escapes = true;
    }
  }
  return part;
}

std::string Region::key() const {
  std::string key;
  key.reserve(64 * nodes.size() + 96 * tensors.size());
  append_key(key, nodes.size());
  for (const Node& node : nodes) {
    append_call_key(key, node);
    append_key(key, node.outputs);
  }
  for (const RegionTensor& tensor : tensors) {
    append_key(key, tensor.spec.dtype);
    append_key(key, tensor.spec.shape);
    append_key(key, tensor.spec.strides);
    append_key(key, tensor.spec.alignment);
    append_key(key, flags_of(tensor));
    append_key(key, tensor.literal.has_value());
    if (tensor.literal) append_key(key, *tensor.literal);
  }
  return key;
}

Shapes Region::input_shapes(const Node& node) const {
  Shapes shapes;
  for (const ValueId input : node.inputs) shapes.push_back(tensors[input].spec.shape);
  return shapes;
}

double Region::flops(std::size_t index) const {
  const Node& node = nodes[index];
  double results = 0;
  for (const ValueId output : node.outputs)
    results += static_cast<double>(element_count(tensors[output].spec.shape));
  const std::int64_t terms =
      node.op->terms == nullptr
          ? 1
          : node.op->terms(input_shapes(node), tensors[node.outputs[0]].spec.shape,
                           node.attributes);
  return results * static_cast<double>(terms) * node.op->flops_per_term;
}

double Region::moved_bytes() const {
  double bytes = 0;
  for (const RegionTensor& tensor : tensors)
    bytes += tensor.has_memory() ? tensor.distinct_bytes() : 0;
  return bytes;
}

double Region::ideal_seconds(std::size_t index, const kbay_device_info& device) const {
  if (nodes[index].op->kind == OpKind::view) return 0;
  double bytes = 0;
  for (const ValueId input : nodes[index].inputs) bytes += tensors[input].distinct_bytes();
  for (const ValueId output : nodes[index].outputs) bytes += tensors[output].distinct_bytes();
  return device.launch_seconds + flops(index) / device.flops_per_second +
         bytes / device.bytes_per_second;
}

std::string Region::describe(std::size_t index) const {
  const Node& node = nodes[index];
  std::vector<std::string> operands;
  for (const ValueId input : node.inputs) operands.push_back(to_string(tensors[input].spec));
  return cat(node.op->name, "(", join(operands, ", "), ")",
             node.line > 0 ? cat(" at line ", node.line) : "");
}

std::vector<kbay_tensor> Region::abi_tensors() const {
  std::vector<kbay_tensor> all;
  all.reserve(tensors.size());
  for (const RegionTensor& tensor : tensors) {
    all.push_back(abi_tensor(tensor.spec, tensor.producer, flags_of(tensor)));
    all.back().literal = tensor.literal ? &*tensor.literal : nullptr;
  }
  return all;
}

}  // namespace kbay::detail
