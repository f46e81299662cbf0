// A graph as text.
#include <algorithm>

#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/graph_data.hpp"

namespace kbay {

using namespace detail;

namespace {

std::string text_of(const Attribute& attribute) {
  if (const bool* flag = std::get_if<bool>(&attribute)) return *flag ? "true" : "false";
  if (const auto* whole = std::get_if<std::int64_t>(&attribute);
      whole != nullptr && *whole == std::numeric_limits<std::int64_t>::min()) {
    return cat(*whole + 1, " - 1");  // its magnitude alone is out of range
  }
  std::string text = std::visit([](const auto& value) { return cat(value); }, attribute);
  const bool looks_whole = text.find_first_not_of("-0123456789") == std::string::npos;
  return std::holds_alternative<double>(attribute) && looks_whole ? text + ".0" : text;
}

std::string strides_clause(const TensorSpec& spec) {
  return is_dense(spec.shape, spec.strides) ? "" : cat(" strides ", spec.strides);
}

class Printer {
 public:
  explicit Printer(const GraphData& graph) : graph_(graph) {
    const auto collides = [&](const GraphPort& port) {
      return port.port.name.starts_with(prefix_);
    };
    while (std::any_of(graph.inputs.begin(), graph.inputs.end(), collides) ||
           std::any_of(graph.outputs.begin(), graph.outputs.end(), collides)) {
      prefix_ += '_';
    }
  }

  void name_by_line() {
    const std::vector<bool> live = graph_.live_nodes();
    std::unordered_map<std::string, int> uses;
    for (std::size_t id = 0; id < live.size(); ++id) {
      const Node& node = graph_.nodes[id];
      for (const ValueId output : live[id] ? node.outputs : std::vector<ValueId>()) {
        const std::string name = cat(node.op->name, "_", node.line);
        const int use = ++uses[name];
        names_[output] = use == 1 ? name : cat(name, ".", use);
      }
    }
  }

  std::string print() {
    text_ = "version 1\n";
    for (const auto& [port, value] : graph_.inputs) {
      const TensorSpec& spec = port.spec;
      text_ +=
          cat(spelling_of(port.name), spec.constant ? ": const " : ": ", spec, strides_clause(spec),
              spec.alignment > 0 ? cat(" align ", spec.alignment) : "", "\n");
    }
    const std::vector<bool> live = graph_.live_nodes();
    for (std::size_t id = 0; id < graph_.nodes.size(); ++id) {
      if (live[id] && graph_.nodes[id].op->kind != OpKind::literal) print_node(graph_.nodes[id]);
    }
    std::vector<std::string> returned;
    for (const auto& [port, value] : graph_.outputs) {
      const std::string spelling = spelling_of(port.name);
      if (const std::string name = name_of(value); name != spelling)
        text_ += cat(spelling, " = ", name, "\n");
      returned.push_back(spelling + strides_clause(port.spec));
    }
    return cat(text_, returned.empty() ? "return" : "return ", join(returned, ", "), "\n");
  }

 private:
  [[nodiscard]] const Node* literal_of(ValueId value) const {
    const NodeId producer = graph_.values[value].producer;
    const bool found = producer != kNone && graph_.nodes[producer].op->kind == OpKind::literal;
    return found ? &graph_.nodes[producer] : nullptr;
  }

  [[nodiscard]] std::string name_of(ValueId value) const {
    if (const Node* constant = literal_of(value)) return call_of(*constant);
    if (const auto named = names_.find(value); named != names_.end()) return named->second;
    const int input = graph_.values[value].input;
    return input != kNone ? spelling_of(graph_.inputs[input].port.name) : cat(prefix_, value);
  }

  // An f32 literal combined with an f16 or bf16 tensor must be printed as a bare number, or it
  // would promote the result.
  [[nodiscard]] std::string operand_of(const Node& node, ValueId value) const {
    const Node* constant = literal_of(value);
    const bool plain = constant != nullptr && node.op->kind == OpKind::pointwise &&
                       node.inputs.size() == 2 &&
                       is_half(graph_.values[node.outputs[0]].type.dtype) &&
                       graph_.values[value].type.dtype == DType::f32;
    return plain ? text_of(*constant->attributes.find("value")) : name_of(value);
  }

  [[nodiscard]] std::string call_of(const Node& node) const {
    std::vector<std::string> arguments;
    for (const ValueId input : node.inputs) arguments.push_back(operand_of(node, input));
    std::size_t optional = node.op->max_inputs;
    for (const AttributeDef& attribute : node.op->attributes) {
      if (node.attributes.find(attribute.name) == nullptr) continue;  // it would have expanded
      const Attribute& value = *node.attributes.find(attribute.name);
      if (attribute.kind != AttributeKind::tensor) {
        arguments.push_back(cat(attribute.name, "=", text_of(value)));
      } else if (std::get<bool>(value)) {
        arguments[optional++].insert(0, cat(attribute.name, "="));
      }
    }
    return cat(node.op->name, "(", join(arguments, ", "), ")");
  }

  void print_node(const Node& node) {
    std::vector<std::string> names;
    for (const ValueId output : node.outputs) names.push_back(name_of(output));
    // In text, a reshape to the operand's own shape is an older spelling of `barrier`.
    const bool is_alias = node.op->name == "reshape" &&
                          graph_.values[node.inputs[0]].type == graph_.values[node.outputs[0]].type;
    text_ +=
        cat(join(names, ", "), " = ", is_alias ? name_of(node.inputs[0]) : call_of(node), "\n");
  }

  const GraphData& graph_;
  std::string prefix_ = "_";
  std::unordered_map<ValueId, std::string> names_;
  std::string text_;
};

}  // namespace

std::string detail::text_with_names_by_line(const GraphData& graph) {
  Printer printer(graph);
  printer.name_by_line();
  return printer.print();
}

std::string Graph::to_text() const { return Printer(*data_).print(); }

}  // namespace kbay
