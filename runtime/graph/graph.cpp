#include <algorithm>
#include <set>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/key.hpp"
#include "base/layout.hpp"
#include "graph/graph_data.hpp"

namespace kbay {

using namespace detail;

namespace {

void check_name(const std::string& name) {
  if (name.empty()) refuse("a tensor's name is empty");
}

std::vector<Port> ports_of(const std::vector<GraphPort>& ports) {
  std::vector<Port> plain;
  plain.reserve(ports.size());
  for (const GraphPort& port : ports) plain.push_back(port.port);
  return plain;
}

/// If a node's indices come directly from a graph input, sets that input's index_limit.
void limit_indices(GraphData& graph, const Node& node) {
  Shapes shapes;
  for (const ValueId input : node.inputs) shapes.push_back(graph.values[input].type.shape);
  const std::optional<IndexInput> indices = node.op->indices(shapes, node.attributes);
  if (!indices) return;
  int input = graph.input_behind(node.inputs[indices->input]);
  // where(i < 0, i + n, i) lets indices count from the end.
  const NodeId producer = graph.values[node.inputs[indices->input]].producer;
  if (producer != kNone && graph.nodes[producer].op->name == "where")
    input = graph.input_behind(graph.nodes[producer].inputs[2]);
  if (input == kNone) return;
  std::int64_t& limit = graph.inputs[input].port.index_limit;
  limit = limit == 0 ? indices->limit : std::min(limit, indices->limit);
}

const Type& type_in(const std::shared_ptr<GraphData>& graph, ValueId id) {
  if (!graph) refuse("this Value is empty");
  return graph->values[id].type;
}

}  // namespace

bool detail::starts_name(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

bool detail::continues_name(char c) { return starts_name(c) || (c >= '0' && c <= '9') || c == '.'; }

bool detail::is_reserved_word(std::string_view name) {
  constexpr std::string_view kWords[] = {"return", "true", "false", "True", "False", "inf", "nan"};
  return std::find(std::begin(kWords), std::end(kWords), name) != std::end(kWords);
}

std::string detail::spelling_of(std::string_view name) {
  if (starts_name(name.at(0)) && std::ranges::all_of(name, continues_name) &&
      !is_reserved_word(name))
    return std::string(name);
  std::string quoted = "`";
  for (const char c : name) quoted.append(c == '`' ? 2 : 1, c);
  return quoted + "`";
}

const Node& GraphData::add(Node node, std::vector<Type> output_types) {
  if (nodes.size() >= kMaxNodes) {
    fail(ErrorCode::limit, "the graph is past the limit of 1,000,000 nodes");
  }
  for (Type& type : output_types) {
    node.outputs.push_back(static_cast<ValueId>(values.size()));
    values.push_back({std::move(type), static_cast<NodeId>(nodes.size())});
  }
  if (node.op->indices != nullptr) limit_indices(*this, node);
  if (node.op->block_format != BlockFormat::none) {
    if (const int input = values[node.inputs.back()].input; input != kNone)
      inputs[input].port.format = node.op->block_format;
  }
  return nodes.emplace_back(std::move(node));
}

int GraphData::input_behind(ValueId value) const {
  constexpr int kMostHops = 8;  // keeps building linear
  for (int hop = 0; hop < kMostHops && values[value].producer != kNone; ++hop) {
    const Node& producer = nodes[values[value].producer];
    if (producer.op->kind != OpKind::view && producer.op->name != "cast") break;
    value = producer.inputs[0];
  }
  return values[value].input;
}

std::vector<bool> GraphData::live_nodes() const {
  std::vector<bool> live(nodes.size());
  const auto need = [&](ValueId value) {
    if (values[value].producer != kNone) live[values[value].producer] = true;
  };
  for (const GraphPort& output : outputs) need(output.value);
  for (std::size_t id = nodes.size(); id-- > 0;) {
    if (nodes[id].op->kind == OpKind::overwrite || nodes[id].op->is_collective) live[id] = true;
    if (live[id]) std::for_each(nodes[id].inputs.begin(), nodes[id].inputs.end(), need);
  }
  return live;
}

std::vector<NodeId> GraphData::ancestors(std::vector<ValueId> results,
                                         const std::function<bool(ValueId)>& passes) const {
  std::set<NodeId> found;
  while (!results.empty()) {
    const ValueId next = results.back();
    results.pop_back();
    const NodeId producer = values[next].producer;
    if (producer != kNone && passes(next) && found.insert(producer).second)
      results.insert(results.end(), nodes[producer].inputs.begin(), nodes[producer].inputs.end());
  }
  return {found.begin(), found.end()};
}

void detail::append_call_key(std::string& key, const Node& node) {
  append_key(key, reinterpret_cast<std::uintptr_t>(node.op));
  append_key(key, node.inputs);
  for (const auto& [name, attribute] : node.attributes) {
    key += static_cast<char>(attribute.index());
    std::visit([&](const auto& value) { append_key(key, value); }, attribute);
  }
}

const Node* detail::producer_of(const Value& value, std::string_view op) {
  const GraphData& graph = *Access::graph(value);
  const NodeId producer = graph.values[Access::id(value)].producer;
  return producer != kNone && graph.nodes[producer].op->name == op ? &graph.nodes[producer]
                                                                   : nullptr;
}

std::optional<double> detail::number_in(const Value& value) {
  const Node* node = producer_of(value, "constant");
  if (node == nullptr) return std::nullopt;
  const Attribute& number = *node->attributes.find("value");
  if (const auto* whole = std::get_if<std::int64_t>(&number)) return static_cast<double>(*whole);
  if (const auto* flag = std::get_if<bool>(&number)) return *flag ? 1 : 0;
  return std::get<double>(number);
}

DType Value::dtype() const {
  if (id_ != kNumber) return type_in(graph_, id_).dtype;
  if (std::holds_alternative<bool>(number_)) return DType::boolean;
  return std::holds_alternative<double>(number_) ? DType::f32 : DType::i64;
}

Shape Value::shape() const { return id_ == kNumber ? Shape{} : type_in(graph_, id_).shape; }

Graph Value::graph() const {
  if (!graph_) refuse("this Value belongs to no graph");
  return Access::make<Graph>(graph_);
}

Graph::Graph() : data_(std::make_shared<GraphData>()) {}

Value Graph::input(const std::string& name, const TensorSpec& spec) {
  if (spec.format != BlockFormat::none) {
    TensorSpec bytes = normalized(spec);
    bytes.format = BlockFormat::none;
    return apply_one(traits_of(spec.format).dequantize, {input(name, bytes)});
  }
  check_name(name);
  if (data_->input_names.contains(name) || data_->output_names.contains(name)) {
    refuse("the graph already has a tensor named ", quote(name));
  }
  const auto id = static_cast<ValueId>(data_->values.size());
  data_->inputs.push_back({{name, normalized(spec)}, id});
  data_->values.push_back(
      {{spec.dtype, spec.shape}, kNone, static_cast<int>(data_->inputs.size()) - 1});
  data_->input_names.emplace(name, id);
  return Access::value(data_, id);
}

void Graph::output(const std::string& name, const Value& value, const Strides& strides) {
  check_name(name);
  if (const Number* number = Access::number(value)) {
    return output(name, literal(data_, *number, value.dtype()), strides);
  }
  if (Access::graph(value) != data_)
    refuse("output ", quote(name), " is not a value of this graph");
  const ValueId id = Access::id(value);
  const auto input = data_->input_names.find(name);
  if (data_->output_names.contains(name) ||
      (input != data_->input_names.end() && input->second != id)) {
    refuse("the graph already has a tensor named ", quote(name));
  }

  Port port{name, normalized({value.dtype(), value.shape(), strides})};
  if (may_overlap_itself(port.spec.shape, port.spec.strides)) {
    refuse("output ", quote(name), " would overlap itself with strides ", strides);
  }
  const NodeId producer = data_->values[id].producer;
  if (producer != kNone && data_->nodes[producer].op->kind == OpKind::overwrite) {
    port.overwrites = data_->values[data_->nodes[producer].inputs[0]].input;
    const TensorSpec& state = data_->inputs[port.overwrites].port.spec;
    if (!strides.empty() && port.spec.strides != state.strides) {
      refuse("output ", quote(name), " overwrites an input, whose strides are ", state.strides);
    }
    port.spec = state;
  }
  data_->outputs.push_back({std::move(port), id});
  data_->output_names.insert(name);
}

std::vector<Port> Graph::inputs() const { return ports_of(data_->inputs); }
std::vector<Port> Graph::outputs() const { return ports_of(data_->outputs); }

}  // namespace kbay
