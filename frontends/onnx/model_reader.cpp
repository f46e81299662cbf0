// Flattens a parsed model into a Program.
#include <unordered_set>

#include "errors.hpp"
#include "node_order.hpp"
#include "op.hpp"
#include "parsed_model.hpp"
#include "tensor_reader.hpp"

namespace kbay::onnx {
namespace {

constexpr std::int64_t kOldestOpset = 7;
constexpr std::int64_t kNewestOpset = 29;
constexpr std::size_t kMostNodes = 1'000'000;

std::string qualified(upb_StringView domain, upb_StringView name, upb_StringView overload) {
  const bool is_default = domain.size == 0 || text_of(domain) == "ai.onnx";
  return fmt::format("{}{}{}{}{}", is_default ? "" : text_of(domain), is_default ? "" : ".",
                     text_of(name), overload.size > 0 ? ":" : "", text_of(overload));
}

std::int64_t default_opset(std::span<const onnx_OperatorSetIdProto* const> imports,
                           std::int64_t outer) {
  for (const auto* import : imports) {
    if (qualified(onnx_OperatorSetIdProto_domain(import), {}, {}).empty())
      return onnx_OperatorSetIdProto_version(import);
  }
  return outer;
}

using AttributeProtos = std::map<std::string_view, const onnx_AttributeProto*>;

/// The names that the nodes of one graph or function can see.
struct Scope {
  const Scope* outer = nullptr;
  std::int64_t opset = 0;
  int depth = 0;
  AttributeProtos arguments{};  ///< the attributes of the function call that it is in
  std::unordered_map<std::string_view, Slot> slots{};

  [[nodiscard]] Scope nested() const {
    if (depth == kDeepestNesting)
      fail(ErrorCode::limit,
           "subgraphs and functions are recursive, or nested past the limit of {}",
           kDeepestNesting);
    return {this, opset, depth + 1, arguments};
  }

  [[nodiscard]] std::optional<Slot> find(std::string_view name) const {
    if (const auto own = slots.find(name); own != slots.end()) return own->second;
    return outer != nullptr ? outer->find(name) : std::nullopt;
  }

  [[nodiscard]] Slot operator[](upb_StringView name) const {
    if (const std::optional<Slot> slot = name.size == 0 ? kOmitted : find(text_of(name)))
      return *slot;
    refuse("{} is not an input, an initializer or a node's output", quote(text_of(name)));
  }
};

class ModelReader {
 public:
  explicit ModelReader(const Source& source) : parsed_(source.bytes), tensors_(source) {}

  Program read() && {
    for (const auto* function : all_of(onnx_ModelProto_functions, parsed_.proto))
      functions_[qualified(onnx_FunctionProto_domain(function), onnx_FunctionProto_name(function),
                           onnx_FunctionProto_overload(function))] = function;
    const onnx_GraphProto* const graph = onnx_ModelProto_graph(parsed_.proto);
    Scope scope{.opset = default_opset(all_of(onnx_ModelProto_opset_import, parsed_.proto), 0)};
    Block& main = program_.main;
    // The model's own names are reserved, so that no name from a subgraph displaces one.
    for (const auto* output : all_of(onnx_GraphProto_output, graph)) {
      main.declared_outputs.push_back(port_of(output, "output").first);
      main.outputs.push_back(new_slot(main.declared_outputs.back().name));
    }
    add_initializers(graph, scope);
    for (const auto* input : all_of(onnx_GraphProto_input, graph)) {
      const std::string_view name = text_of(onnx_ValueInfoProto_name(input));
      if (scope.find(name)) continue;  // older exporters list the initializers too
      const auto [port, type] = port_of(input, "input");
      program_.inputs.push_back(port);
      program_.input_types.push_back(type);
      main.inputs.push_back(scope.slots[name] = new_slot(name));
    }
    const std::vector<Slot> results = add_graph(graph, scope, main);
    main.code.push_back({Instruction::Kind::copy, "the outputs", results, main.outputs});
    report_unsupported();
    analyze(main, program_.slots);
    return std::move(program_);
  }

 private:
  /// Runs `body`. What it does not support is noted, so that all of it can be reported at once.
  template <class Body>
  void noting_unsupported(const std::string& where, Body body) {
    try {
      body();
    } catch (const Error& error) {
      if (error.code() == ErrorCode::limit) throw;
      if (error.code() != ErrorCode::unsupported) fail(error.code(), "{}: {}", where, error.what());
      unsupported_[error.what()].push_back(where);
    }
  }

  void report_unsupported() const {
    constexpr std::size_t kMostListed = 20;
    std::string report;
    for (const auto& [problem, places] : unsupported_) {
      const std::size_t listed = std::min(places.size(), kMostListed);
      report +=
          fmt::format("\n  {}: {}", problem, fmt::join(std::span(places).first(listed), ", "));
      if (listed < places.size()) report += fmt::format(" and {} more", places.size() - listed);
    }
    if (!report.empty()) unsupported("it needs what Kernelbay does not support:{}", report);
  }

  /// Inlining multiplies a function's size, so all that is copied counts against a limit.
  void spend(std::size_t elements) {
    constexpr std::size_t kMostElements = 1 << 26;
    elements_ += elements;
    if (elements_ > kMostElements || nodes_ > kMostNodes)
      fail(ErrorCode::limit,
           "with its functions inlined, it is past the limit of 1,000,000 nodes, "
           "or of 2^26 inputs, outputs and attribute values");
  }

  Slot new_slot(std::string_view name, const TypedTensor& constant = {}) {
    spend(1 + name.size() / 8);
    std::string unique(name);
    while (unique.empty() || !names_.insert(unique).second)
      unique += fmt::format("#{}", program_.slots.size());
    program_.slots.push_back({std::move(unique), constant});
    return static_cast<Slot>(program_.slots.size() - 1);
  }

  std::pair<ModelPort, const ElementType*> port_of(const onnx_ValueInfoProto* info,
                                                   const char* role) {
    ModelPort port{std::string(text_of(onnx_ValueInfoProto_name(info)))};
    const ElementType* type = nullptr;
    const onnx_TypeProto* const declared = onnx_ValueInfoProto_type(info);
    if (declared == nullptr || onnx_TypeProto_value_case(declared) == 0) return {port, type};
    noting_unsupported(fmt::format("{} {}", role, quote(port.name)), [&] {
      const auto* const tensor = onnx_TypeProto_tensor_type(declared);
      if (tensor == nullptr)
        unsupported("sequences, maps, optionals and sparse values are not supported");
      if (const std::int64_t code = onnx_TypeProto_Tensor_elem_type(tensor); code != 0)
        port.dtype = (type = &element_type(code))->dtype;
      if (!onnx_TypeProto_Tensor_has_shape(tensor)) return;
      port.shape.emplace();
      for (const auto* size :
           all_of(onnx_TensorShapeProto_dim, onnx_TypeProto_Tensor_shape(tensor))) {
        port.size_names.emplace_back(text_of(onnx_TensorShapeProto_Dimension_dim_param(size)));
        port.shape->push_back(
            onnx_TensorShapeProto_Dimension_has_dim_value(size)
                ? std::max<std::int64_t>(onnx_TensorShapeProto_Dimension_dim_value(size), -1)
                : -1);
        spend(1 + port.size_names.back().size() / 8);
      }
    });
    return {port, type};
  }

  void add_initializers(const onnx_GraphProto* graph, Scope& scope) {
    const auto add = [&](const onnx_TensorProto* named, const auto* proto) {
      if (named == nullptr) refuse("a sparse initializer has no values");
      const std::string_view name = text_of(onnx_TensorProto_name(named));
      TypedTensor constant;
      noting_unsupported("initializer " + quote(name), [&] { constant = tensors_.read(proto); });
      scope.slots[name] = new_slot(name, constant);
    };
    for (const auto* dense : all_of(onnx_GraphProto_initializer, graph)) add(dense, dense);
    for (const auto* sparse : all_of(onnx_GraphProto_sparse_initializer, graph))
      add(onnx_SparseTensorProto_values(sparse), sparse);
  }

  /// Returns the graph's outputs.
  std::vector<Slot> add_graph(const onnx_GraphProto* graph, Scope& scope, Block& block) {
    add_nodes(all_of(onnx_GraphProto_node, graph), scope, block);
    std::vector<Slot> outputs;
    for (const auto* output : all_of(onnx_GraphProto_output, graph)) {
      if (outputs.emplace_back(scope[onnx_ValueInfoProto_name(output)]) == kOmitted)
        refuse("an output has no name");
    }
    spend(outputs.size());
    return outputs;
  }

  void add_nodes(NodeProtos nodes, Scope& scope, Block& block) {
    nodes_ += nodes.size();
    spend(nodes.size() + scope.arguments.size());
    const auto is_constant = [&](std::string_view name) {
      const Slot slot = scope.find(name).value_or(kOmitted);
      return slot != kOmitted && program_.slots[slot].constant.tensor;
    };
    for (const onnx_NodeProto* node : in_running_order(nodes, is_constant)) {
      Instruction instruction{.label = label_of(node), .opset = scope.opset};
      const auto names = all_of(onnx_NodeProto_output, node);
      std::vector<Slot> outputs;
      noting_unsupported(instruction.label, [&] {
        for (const upb_StringView input : all_of(onnx_NodeProto_input, node))
          instruction.inputs.push_back(scope[input]);
        spend(instruction.inputs.size() + names.size());
        outputs = add_node(node, instruction, scope, block);
        if (outputs.size() < names.size()) refuse("it has too many outputs");
      });
      for (std::size_t i = 0; i < names.size(); ++i)
        scope.slots[text_of(names[i])] = i < outputs.size() ? outputs[i] : new_slot({});
    }
  }

  static AttributeProtos attributes_of(const onnx_NodeProto* node, const Scope& scope) {
    AttributeProtos attributes;
    for (const auto* attribute : all_of(onnx_NodeProto_attribute, node)) {
      const std::string_view name = text_of(onnx_AttributeProto_name(attribute));
      const std::string_view reference = text_of(onnx_AttributeProto_ref_attr_name(attribute));
      if (reference.empty()) attributes[name] = attribute;
      if (scope.arguments.contains(reference)) attributes[name] = scope.arguments.at(reference);
    }
    return attributes;
  }

  /// Returns the slots of the node's outputs.
  std::vector<Slot> add_node(const onnx_NodeProto* node, Instruction instruction,
                             const Scope& scope, Block& block) {
    const std::string name = qualified(onnx_NodeProto_domain(node), onnx_NodeProto_op_type(node),
                                       onnx_NodeProto_overload(node));
    const AttributeProtos attributes = attributes_of(node, scope);
    spend(attributes.size() + name.size() / 8);
    if (const auto function = functions_.find(name); function != functions_.end())
      return add_call(function->second, instruction.inputs, attributes, scope, block);
    if (name.find('.') == std::string::npos &&
        (scope.opset < kOldestOpset || scope.opset > kNewestOpset))
      unsupported("opset {} is not from {} to {}", scope.opset, kOldestOpset, kNewestOpset);
    const auto names = all_of(onnx_NodeProto_output, node);
    if (names.empty()) refuse("it has no output");
    if (name == "Identity" && instruction.inputs.size() == 1) return instruction.inputs;
    if (name == "Constant" && attributes.size() == 1)
      return {new_slot(text_of(names[0]),
                       constant_from(read_attribute(attributes.begin()->second, scope)))};
    for (const upb_StringView output : names)
      instruction.outputs.push_back(output.size == 0 ? kOmitted : new_slot(text_of(output)));
    if (name == "If") {
      add_branches(instruction, attributes, scope, block);
      return instruction.outputs;
    }

    const Op* const op = instruction.op = find_op(name);
    if (op == nullptr) unsupported("the op {} is not supported", quote(name));
    std::vector<Slot>& inputs = instruction.inputs;
    while (op->most_inputs != kVariadic && !inputs.empty() && inputs.back() == kOmitted)
      inputs.pop_back();
    if (inputs.size() > op->most_inputs)
      unsupported("{} with more than {} input(s) is not supported", name, op->most_inputs);
    for (const auto& [key, proto] : attributes) {
      if (key.starts_with("__")) continue;  // ONNX reserves these for tools' own notes
      if (fmt::format(" {} ", op->attributes).find(fmt::format(" {} ", key)) == std::string::npos)
        unsupported("the attribute {} of {} is not supported", quote(key), name);
      const Attribute& value = instruction.attributes[std::string(key)] =
          read_attribute(proto, scope);
      if (const auto* body = std::get_if<std::shared_ptr<const Block>>(&value))
        inputs.insert(inputs.end(), (*body)->captured.begin(), (*body)->captured.end());
      if (const auto* code = std::get_if<std::int64_t>(&value);
          code != nullptr && *code != 0 && (key == "to" || key.ends_with("dtype")))
        (void)element_type(*code);
    }
    return block.code.emplace_back(std::move(instruction)).outputs;
  }

  std::vector<Slot> add_call(const onnx_FunctionProto* function, const std::vector<Slot>& inputs,
                             const AttributeProtos& attributes, const Scope& caller, Block& block) {
    Scope scope = caller.nested();
    scope.outer = nullptr;
    scope.opset = default_opset(all_of(onnx_FunctionProto_opset_import, function), caller.opset);
    scope.arguments = attributes;
    for (const auto* fallback : all_of(onnx_FunctionProto_attribute_proto, function))
      scope.arguments.emplace(text_of(onnx_AttributeProto_name(fallback)), fallback);
    const auto parameters = all_of(onnx_FunctionProto_input, function);
    if (inputs.size() > parameters.size()) refuse("it has too many inputs");
    for (std::size_t i = 0; i < parameters.size(); ++i)
      scope.slots[text_of(parameters[i])] = i < inputs.size() ? inputs[i] : kOmitted;
    add_nodes(all_of(onnx_FunctionProto_node, function), scope, block);
    std::vector<Slot> outputs;
    for (const upb_StringView output : all_of(onnx_FunctionProto_output, function))
      outputs.push_back(scope[output]);
    spend(parameters.size() + outputs.size());
    return outputs;
  }

  void add_branches(const Instruction& node, const AttributeProtos& attributes, const Scope& outer,
                    Block& block) {
    std::vector<Instruction>& code = block.code;
    if (node.inputs.size() != 1) refuse("it needs one condition");
    code.push_back({Instruction::Kind::branch, node.label, node.inputs});
    for (const std::string_view name : {"then_branch", "else_branch"}) {
      const std::size_t skip = code.size() - 1;
      const auto* const graph =
          attributes.contains(name) ? onnx_AttributeProto_g(attributes.at(name)) : nullptr;
      if (graph == nullptr) refuse("it has no {}", name);
      Scope scope = outer.nested();
      add_initializers(graph, scope);
      const std::vector<Slot> results = add_graph(graph, scope, block);
      if (results.size() != node.outputs.size())
        refuse("its {} has the wrong number of outputs", name);
      code.push_back({Instruction::Kind::copy, node.label, results, node.outputs});
      if (name == "then_branch") code.push_back({Instruction::Kind::jump});
      code[skip].target = code.size();
    }
  }

  std::shared_ptr<const Block> read_body(const onnx_GraphProto* graph, const Scope& outer) {
    if (graph == nullptr) refuse("its subgraph is missing");
    const auto body = std::make_shared<Block>();
    Scope scope = outer.nested();
    add_initializers(graph, scope);
    for (const auto* input : all_of(onnx_GraphProto_input, graph)) {
      const std::string_view name = text_of(onnx_ValueInfoProto_name(input));
      body->inputs.push_back(scope.slots[name] = new_slot(name));
    }
    body->outputs = add_graph(graph, scope, *body);
    for (const auto* output : all_of(onnx_GraphProto_output, graph))
      body->declared_outputs.push_back(port_of(output, "output").first);
    analyze(*body, program_.slots);
    return body;
  }

  Attribute read_attribute(const onnx_AttributeProto* proto, const Scope& scope) {
    const auto list = [&](auto field) {
      spend(all_of(field, proto).size());
      return all_of(field, proto);
    };
    const auto text = [&](upb_StringView view) {
      spend(view.size);
      return std::string(text_of(view));
    };
    switch (onnx_AttributeProto_type(proto)) {
      case onnx_AttributeProto_INT: return onnx_AttributeProto_i(proto);
      case onnx_AttributeProto_FLOAT: return double{onnx_AttributeProto_f(proto)};
      case onnx_AttributeProto_STRING: return text(onnx_AttributeProto_s(proto));
      case onnx_AttributeProto_TENSOR: return tensors_.read(onnx_AttributeProto_t(proto));
      case onnx_AttributeProto_SPARSE_TENSOR:
        return tensors_.read(onnx_AttributeProto_sparse_tensor(proto));
      case onnx_AttributeProto_GRAPH: return read_body(onnx_AttributeProto_g(proto), scope);
      case onnx_AttributeProto_INTS: {
        const auto numbers = list(onnx_AttributeProto_ints);
        return Shape(numbers.begin(), numbers.end());
      }
      case onnx_AttributeProto_FLOATS: {
        const auto numbers = list(onnx_AttributeProto_floats);
        return std::vector<double>(numbers.begin(), numbers.end());
      }
      case onnx_AttributeProto_STRINGS: {
        std::vector<std::string> texts;
        std::ranges::transform(list(onnx_AttributeProto_strings), std::back_inserter(texts), text);
        return texts;
      }
      default:
        unsupported("the type of the attribute {} is not supported",
                    quote(text_of(onnx_AttributeProto_name(proto))));
    }
  }

  static TypedTensor constant_from(const Attribute& value) {
    const auto constant = [](const Tensor& tensor, DType dtype) {
      return TypedTensor{tensor.to_host(dtype).as_constant(), &element_type(dtype), true};
    };
    if (const auto* tensor = std::get_if<TypedTensor>(&value)) return *tensor;
    if (const auto* number = std::get_if<std::int64_t>(&value))
      return constant(Tensor::from(Shape{*number}, {}), DType::i64);
    if (const auto* number = std::get_if<double>(&value))
      return constant(Tensor::from(std::vector{*number}, {}), DType::f32);
    if (const auto* list = std::get_if<Shape>(&value))
      return constant(Tensor::from(*list, {std::ssize(*list)}), DType::i64);
    if (const auto* list = std::get_if<std::vector<double>>(&value))
      return constant(Tensor::from(*list, {std::ssize(*list)}), DType::f32);
    unsupported("the element type string is not supported");
  }

  ParsedModel parsed_;
  TensorReader tensors_;
  std::map<std::string, const onnx_FunctionProto*> functions_;
  Program program_;
  std::unordered_set<std::string> names_;
  std::map<std::string, std::vector<std::string>> unsupported_;  ///< where each problem was met
  std::size_t nodes_ = 0;
  std::size_t elements_ = 0;
};

}  // namespace

Program read_program(const Source& source) { return ModelReader(source).read(); }

}  // namespace kbay::onnx
