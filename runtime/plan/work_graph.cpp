#include "plan/work_graph.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"

namespace kbay::detail {
namespace {

Port with_alignment(Port port, std::int64_t preferred) {
  if (port.spec.alignment == 0) port.spec.alignment = std::max(preferred, size_of(port.spec.dtype));
  return port;
}

}  // namespace

std::uint64_t literal_bits(const Node& node) {
  const Attribute& value = *node.attributes.find("value");
  std::uint64_t bits = 0;
  visit_dtype(node.attributes.get<DType>("dtype"), [&]<class T>(T element) {
    if (const auto* real = std::get_if<double>(&value)) element = convert<T>(*real);
    if (const auto* whole = std::get_if<std::int64_t>(&value)) element = convert<T>(*whole);
    if (const auto* flag = std::get_if<bool>(&value)) element = convert<T>(*flag);
    std::memcpy(&bits, &element, sizeof element);
  });
  return bits;
}

Graph decomposition_of(const Node& node, const std::vector<TensorSpec>& inputs) {
  Graph graph;
  std::vector<Value> operands;
  for (const TensorSpec& spec : inputs)
    operands.push_back(graph.input(cat("in", operands.size()), spec));
  std::size_t count = 0;
  for (Value result : node.op->decompose(operands, node.attributes)) {
    const GraphData& data = *Access::data(graph);
    const NodeId producer = data.values[Access::id(result)].producer;
    if (producer == kNone || !data.nodes[producer].op->computes())
      result = apply_one("copy", {result});
    graph.output(cat("out", count++), result);
  }
  return graph;
}

WorkGraph::WorkGraph(GraphData graph, std::int64_t preferred_alignment) {
  // Broadcasts and copies add to these.
  values.reserve(graph.values.size() * 3 / 2);
  nodes.reserve(graph.nodes.size() * 3 / 2);
  inputs.reserve(graph.inputs.size());
  // Input i is value i and storage i.
  std::vector<ValueId> ids(graph.values.size(), kNone);
  for (auto& [port, value] : graph.inputs) {
    const auto index = static_cast<int>(inputs.size());
    const TensorSpec& spec =
        inputs.emplace_back(with_alignment(std::move(port), preferred_alignment)).spec;
    storages.push_back({Storage::Kind::input, index, spec.alignment, spec.constant});
    ids[value] = add_value(std::move(graph.values[value].type));
    values[index].place = {index, 0, spec.strides};
  }
  for (const int input : graph.never_packed) storages[input].constant = false;
  append(graph, ids, 0);
  for (const auto& [port, value] : graph.outputs) {
    const auto index = static_cast<int>(outputs.size());
    const TensorSpec& spec = outputs.emplace_back(with_alignment(port, preferred_alignment)).spec;
    if (port.overwrites != kNone) continue;
    storages.push_back({Storage::Kind::output, index, spec.alignment});
    route_to_destination(ids[value], {static_cast<StorageId>(storages.size()) - 1, 0, spec.strides},
                         0);
  }
  for (NodeId id = 0; id < std::ssize(nodes); ++id) {
    if (nodes[id].op->name == "concat") assemble_in_place(id);
  }
}

// If one op computes all the parts of a concat, it writes them straight into the result.
void WorkGraph::assemble_in_place(NodeId concat) {
  const Node& node = nodes[concat];
  WorkValue& result = values[node.outputs[0]];
  if (result.destination || element_count(result.type.shape) == 0) return;
  const Strides strides = dense_strides(result.type.shape);
  std::map<ValueId, Placement> places;
  std::int64_t offset = 0;
  const auto axis = node.attributes.get<std::int64_t>("axis");
  for (const ValueId part : node.inputs) {
    const auto [source, source_strides] = behind_reordering(part, strides);
    const NodeId producer = values[source].producer;
    if (producer == kNone || !nodes[producer].op->writes_into_concat ||
        values[source].destination ||
        !places.emplace(source, Placement{kNone, offset, source_strides}).second)
      return;
    offset += values[part].type.shape[axis] * strides[axis] * size_of(result.type.dtype);
  }
  result.destination = new_temporary(result.type, strides);
  for (auto& [source, place] : places) {
    place.storage = result.destination.storage;
    values[source].destination = place;
  }
}

bool WorkGraph::is_assembled_in_place(NodeId id) const {
  const StorageId whole = values[nodes[id].outputs[0]].destination.storage;
  return nodes[id].op->name == "concat" && whole != kNone &&
         storages[whole].kind == Storage::Kind::temporary &&
         std::ranges::all_of(nodes[id].inputs,
                             [&](ValueId part) { return values[part].place.storage == whole; });
}

ValueId WorkGraph::add_value(Type type) {
  values.push_back({std::move(type)});
  return static_cast<ValueId>(values.size()) - 1;
}

NodeId WorkGraph::add_node(Node node) {
  const auto id = static_cast<NodeId>(nodes.size());
  for (const ValueId input : node.inputs) {
    std::vector<NodeId>& consumers = values[input].consumers;
    if (consumers.empty() || consumers.back() != id) consumers.push_back(id);
  }
  for (const ValueId output : node.outputs) values[output].producer = id;
  nodes.push_back({std::move(node)});
  std::vector<ValueId> placed;
  resolve_view(id, placed);
  return id;
}

ValueId WorkGraph::add_node(std::string_view op, ValueId input, Type type, Attributes attributes,
                            int line) {
  const ValueId output = add_value(std::move(type));
  add_node({&op_named(op), {input}, {output}, std::move(attributes), line});
  return output;
}

ValueId WorkGraph::add_copy(ValueId source, int line) {
  return add_node("copy", source, values[source].type, {}, line);
}

void WorkGraph::append(GraphData& graph, std::vector<ValueId>& ids, int line) {
  const std::vector<bool> live = graph.live_nodes();
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    if (!live[id]) continue;
    Node node = std::move(graph.nodes[id]);
    if (line != 0) node.line = line;
    for (ValueId& input : node.inputs) input = ids[input];
    if (node.op->kind == OpKind::overwrite) {
      ids[node.outputs[0]] =
          route_to_destination(node.inputs[1], values[node.inputs[0]].place, node.line);
      continue;
    }
    for (ValueId& output : node.outputs) {
      if (ids[output] == kNone) ids[output] = add_value(std::move(graph.values[output].type));
      output = ids[output];
    }
    if (node.op->kind == OpKind::literal) {
      place_literal(node.outputs[0], node);
      continue;
    }
    for (ValueId& input : node.inputs) {
      if (node.op->operand_shape == nullptr) break;
      const Type& type = values[input].type;
      const Shape shape = node.op->operand_shape(type.shape, values[node.outputs[0]].type.shape);
      if (shape != type.shape)
        input = add_node("broadcast", input, {type.dtype, shape}, {{"shape", shape}}, node.line);
    }
    add_node(std::move(node));
  }
}

// All iotas share a table of 0, 1, 2, ..., and a new one is added only if it is too short.
void WorkGraph::place_iota(ValueId value) {
  const std::int64_t size = values[value].type.shape[0];
  const std::int64_t bytes = std::max<std::int64_t>(size, 1) * std::int64_t{sizeof(std::uint64_t)};
  if (iota_storage_ == kNone || storages[iota_storage_].bytes < bytes) {
    const std::uint64_t count = std::bit_ceil(static_cast<std::uint64_t>(size));
    iota_storage_ = static_cast<StorageId>(storages.size());
    storages.push_back({Storage::Kind::literal, static_cast<int>(literals.size()), sizeof count,
                        false, static_cast<std::int64_t>(count * sizeof count)});
    // The room for later literals keeps a large table from being doubled.
    literals.reserve(literals.size() + count + nodes.size() + 64);
    for (std::uint64_t i = 0; i < count; ++i) literals.push_back(i);
  }
  values[value].place = {iota_storage_, 0, {1}};
}

void WorkGraph::place_literal(ValueId value, const Node& node) {
  if (node.op->name == "iota") return place_iota(value);
  const std::uint64_t bits = literal_bits(node);
  const auto [entry, added] = literal_storages_.emplace(bits, storages.size());
  if (added) {
    storages.push_back({Storage::Kind::literal, static_cast<int>(literals.size()), sizeof bits});
    literals.push_back(bits);
  }
  values[value].place = {entry->second};
}

std::pair<ValueId, Strides> WorkGraph::behind_reordering(ValueId value, Strides strides) const {
  constexpr int kMostViews = 8;  // keeps planning linear
  for (int hop = 0; hop < kMostViews; ++hop) {
    const NodeId producer = values[value].producer;
    if (producer == kNone || !only_reorders(nodes[producer])) break;
    const Type& viewed = values[nodes[producer].inputs[0]].type;
    const Node inverse = inverse_of_view(nodes[producer], viewed.shape);
    const std::optional<ViewLayout> layout =
        inverse.op->view(values[value].type.shape, strides, viewed.shape, inverse.attributes);
    if (!layout) break;
    value = nodes[producer].inputs[0];
    strides = normalized({viewed.dtype, viewed.shape, layout->strides}).strides;
  }
  return {value, std::move(strides)};
}

// Makes `value` end up in `destination`, an output or state buffer. A node's result is written
// there directly, even through reshapes and permutations. Anything else gets a copy, which is then
// ordered like any other reader.
ValueId WorkGraph::route_to_destination(ValueId value, Placement destination, int line) {
  auto [source, strides] = behind_reordering(value, destination.strides);
  if (values[source].producer == kNone || !nodes[values[source].producer].op->computes() ||
      values[source].destination) {
    value = source = add_copy(value, line);
  } else {
    destination.strides = std::move(strides);
  }
  values[source].destination = std::move(destination);
  return value;
}

void WorkGraph::resolve_view(NodeId id, std::vector<ValueId>& placed) {
  WorkNode& node = nodes[id];
  if (node.done || node.op->kind != OpKind::view || !values[node.inputs[0]].place) return;
  const WorkValue& from = values[node.inputs[0]];
  WorkValue& to = values[node.outputs[0]];
  std::optional<ViewLayout> layout =
      node.op->view(from.type.shape, from.place.strides, to.type.shape, node.attributes);
  if (!layout) return;
  const std::int64_t shift =
      element_count(to.type.shape) == 0 ? 0 : layout->offset * size_of(to.type.dtype);
  to.place = {from.place.storage, from.place.offset + shift, std::move(layout->strides)};
  node.done = true;
  placed.push_back(node.outputs[0]);
}

void WorkGraph::assign_placement(ValueId value, Placement place) {
  values[value].place = std::move(place);
  for (std::vector<ValueId> placed;; placed.pop_back()) {
    for (const NodeId consumer : values[value].consumers) resolve_view(consumer, placed);
    if (placed.empty()) return;
    value = placed.back();
  }
}

Placement WorkGraph::new_temporary(const Type& type, const Strides& strides) {
  const Extent extent = extent_of(type.dtype, type.shape, strides);
  const std::int64_t lead = round_up(-extent.begin, kMaxAlignment);
  storages.push_back({.alignment = kMaxAlignment, .bytes = lead + extent.end});
  return {static_cast<StorageId>(storages.size()) - 1, lead, strides};
}

std::vector<NodeId> WorkGraph::decompose(NodeId id) {
  nodes[id].done = true;
  const Node node = nodes[id];
  std::vector<TensorSpec> specs;
  for (const ValueId input : node.inputs)
    specs.push_back({values[input].type.dtype, values[input].type.shape});
  const Graph graph = decomposition_of(node, specs);
  GraphData& data = *Access::data(graph);

  std::vector<ValueId> ids(data.values.size(), kNone);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) ids[data.inputs[i].value] = node.inputs[i];
  for (std::size_t i = 0; i < node.outputs.size(); ++i)
    ids[data.outputs[i].value] = node.outputs[i];
  const std::size_t first = nodes.size();
  append(data, ids, node.line);
  std::vector<NodeId> added;
  for (std::size_t next = first; next < nodes.size(); ++next)
    added.push_back(static_cast<NodeId>(next));
  return added;
}

ValueId WorkGraph::state_of(ValueId value) const {
  const Placement& destination = values[value].destination;
  return destination && storages[destination.storage].kind == Storage::Kind::input
             ? destination.storage
             : kNone;
}

std::vector<NodeId> WorkGraph::pending_readers(ValueId value) const {
  std::vector<NodeId> readers;
  for (std::vector<ValueId> views{value}; !views.empty();) {
    const ValueId next = views.back();
    views.pop_back();
    for (const NodeId id : values[next].consumers) {
      const WorkNode& node = nodes[id];
      if (!node.done) {
        readers.push_back(id);
      } else if (node.op->kind == OpKind::view &&
                 values[node.outputs[0]].place.storage == values[value].place.storage) {
        views.push_back(node.outputs[0]);
      }
    }
  }
  return readers;
}

std::int64_t WorkGraph::alignment_at(const Placement& place) const {
  return alignment_of(place.offset, storages[place.storage].alignment);
}

bool WorkGraph::has_no_elements(NodeId node) const {
  return std::all_of(nodes[node].outputs.begin(), nodes[node].outputs.end(),
                     [&](ValueId output) { return element_count(values[output].type.shape) == 0; });
}

}  // namespace kbay::detail
