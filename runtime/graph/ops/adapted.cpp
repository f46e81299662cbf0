// Adapts a custom op's kbay_op to an OpDef.
#include <kbay/ops.hpp>

#include "base/abi.hpp"
#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/abi_graph.hpp"
#include "graph/defined_ops.hpp"
#include "graph/gradient.hpp"

namespace kbay::detail {
namespace {

using Named = std::map<std::string, Value>;

bool is_dtype(std::int64_t code) { return code >= 1 && code <= std::ssize(kDTypes); }

bool is_name(std::string_view text) {
  return !text.empty() && starts_name(text[0]) && std::ranges::all_of(text, continues_name);
}

std::vector<Type> types_of(const Values& values) {
  std::vector<Type> types;
  for (const Value& value : values) types.push_back({value.dtype(), value.shape()});
  return types;
}

/// One call of a custom op, in the form that its ABI functions take.
class OpCall {
 public:
  OpCall(const OpDef& op, const Values& inputs, const Attributes& attributes)
      : definition_(read_sized(*op.definition)), nodes_{{.op = &op, .attributes = attributes}} {
    for (const Type& type : types_of(inputs)) nodes_[0].inputs.push_back(add(type, kNone));
    std::vector<kbay_tensor> found(definition_.output_count, abi_tensor({}, 0, 0));
    std::vector<kbay_tensor*> list;
    for (kbay_tensor& output : found) list.push_back(&output);
    PluginError error;
    error.check(definition_.infer(AbiGraph(nodes_, tensors_).get(), list.data(), error.get()),
                op.name);
    for (const kbay_tensor& output : found) {
      if (!is_dtype(output.dtype) || output.rank < 0 || output.rank > KBAY_MAX_RANK)
        fail(ErrorCode::plugin, op.name, ": its shape rule gives no valid type and rank");
      outputs.push_back(
          {static_cast<DType>(output.dtype), Shape(output.shape, output.shape + output.rank)});
      validate_shape(outputs.back().shape);
      nodes_[0].outputs.push_back(add(outputs.back(), 0));
    }
  }

  /// Calls `function` (decompose or gradient) and parses the graph text that it writes, whose
  /// inputs come from `known`.
  [[nodiscard]] Graph ask(decltype(kbay_op::decompose) kbay_op::* function, std::string_view what,
                          const Named& known) const {
    std::string text;
    const kbay_text sink{sizeof sink, &text, [](void* held, const char* written) noexcept {
                           *static_cast<std::string*>(held) = text_or_empty(written);
                         }};
    PluginError error;
    error.check((definition_.*function)(AbiGraph(nodes_, tensors_).get(), &sink, error.get()),
                definition_.name);
    std::map<std::string, TensorSpec> specs;
    for (const auto& [name, value] : known) specs[name] = {value.dtype(), value.shape()};
    const std::string source = cat("the ", what, " of ", definition_.name);
    Graph graph = Graph::parse(text, specs, source);
    for (const Port& port : graph.inputs()) {
      if (!known.contains(port.name))
        fail(ErrorCode::plugin, source, " declares the input ", quote(port.name));
    }
    if (!Access::data(graph)->overwritten.empty())
      fail(ErrorCode::plugin, source, " overwrites an input");
    return graph;
  }

  std::vector<Type> outputs;

 private:
  ValueId add(const Type& type, int producer) {
    const TensorSpec spec{type.dtype, type.shape, dense_strides(type.shape), size_of(type.dtype)};
    tensors_.push_back(abi_tensor(spec, producer, producer == kNone ? 0 : KBAY_TENSOR_ESCAPES));
    return static_cast<ValueId>(tensors_.size()) - 1;
  }

  kbay_op definition_;
  std::vector<Node> nodes_;
  std::vector<kbay_tensor> tensors_;
};

/// Copies `piece` into the graph of `known`, and returns its outputs.
Values inlined(const Graph& piece, const Named& known) {
  const GraphData& from = *Access::data(piece);
  const std::shared_ptr<GraphData>& to = Access::graph(known.begin()->second);
  std::vector<ValueId> ids(from.values.size(), kNone);
  for (const auto& [port, value] : from.inputs) ids[value] = Access::id(known.at(port.name));
  for (const Node& node : from.nodes) {
    Node copy{node.op, {}, {}, node.attributes, to->current_line, to->marks};
    for (const ValueId input : node.inputs) copy.inputs.push_back(ids[input]);
    std::vector<Type> types;
    for (const ValueId output : node.outputs) types.push_back(from.values[output].type);
    const Node& added = to->add(std::move(copy), std::move(types));
    for (std::size_t i = 0; i < node.outputs.size(); ++i) ids[node.outputs[i]] = added.outputs[i];
  }
  Values outputs;
  for (const GraphPort& output : from.outputs)
    outputs.push_back(Access::value(to, ids[output.value]));
  return outputs;
}

Named numbered(const Values& inputs) {
  Named named;
  for (const Value& input : inputs) named.emplace(cat("x", named.size()), input);
  return named;
}

std::vector<Type> infer(Call& call) {
  for (const AttributeDef& attribute : call.op.attributes) {
    if (attribute.kind == AttributeKind::number) call.real(attribute.name);
  }
  return OpCall(call.op, call.inputs, call.attributes).outputs;
}

Values decompose(const OpDef& op, const Values& inputs, const Attributes& attributes) {
  const OpCall op_call(op, inputs, attributes);
  const Named known = numbered(inputs);
  const Graph piece = op_call.ask(&kbay_op::decompose, "decomposition", known);
  for (const Node& node : Access::data(piece)->nodes) {
    if (node.op->definition != nullptr)
      fail(ErrorCode::plugin, "the decomposition of ", op.name, " uses ", node.op->name,
           ", which is not the runtime's own");
  }
  Values results = inlined(piece, known);
  if (types_of(results) != op_call.outputs)
    fail(ErrorCode::plugin, "the decomposition of ", op.name,
         " and its shape rule give different types or shapes");
  return results;
}

Values gradient(const Backward& backward) {
  const Node& node = backward.node;
  const Values inputs = backward.inputs();
  Named known = numbered(inputs);
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    const Value& result = known[cat("y", i)] = backward.saved(node.outputs[i]);
    known[cat("dy", i)] =
        Access::graph(backward.seeds[i]) ? backward.seeds[i] : zeros_like(result, result.shape());
  }
  const Graph piece =
      OpCall(*node.op, inputs, node.attributes).ask(&kbay_op::gradient, "gradient", known);
  const Values results = inlined(piece, known);
  Values gradients(inputs.size());
  for (std::size_t i = 0; const Port& port : piece.outputs()) {
    std::size_t input = 0;
    while (input < inputs.size() && port.name != cat("dx", input)) ++input;
    if (input == inputs.size() || port.spec.shape != inputs[input].shape())
      fail(ErrorCode::plugin, "the gradient of ", node.op->name, " returns ", quote(port.name),
           " as ", port.spec, ", which fits no input");
    gradients[input] = results[i++];
  }
  return gradients;
}

AttributeDef adapt_attribute(const kbay_attribute& given, std::string_view op) {
  if (!is_name(text_or_empty(given.name))) refuse("an attribute of ", op, " has no valid name");
  if (given.kind == KBAY_ATTRIBUTE_REAL) return {given.name, AttributeKind::number, given.real};
  const bool has_values = given.count == 0 || (given.count > 0 && given.ints != nullptr);
  if (given.kind == KBAY_ATTRIBUTE_INTS && has_values)
    return {given.name, AttributeKind::integers, Shape(given.ints, given.ints + given.count)};
  if (given.count == 1 && has_values) {
    if (given.kind == KBAY_ATTRIBUTE_INT)
      return {given.name, AttributeKind::integer, given.ints[0]};
    if (given.kind == KBAY_ATTRIBUTE_BOOL)
      return {given.name, AttributeKind::boolean, given.ints[0] != 0};
    if (given.kind == KBAY_ATTRIBUTE_DTYPE && is_dtype(given.ints[0]))
      return {given.name, AttributeKind::dtype, static_cast<DType>(given.ints[0])};
  }
  refuse("the attribute ", given.name, " of ", op,
         " has no kind and default that this release knows");
}

}  // namespace

OpDef adapt_op(const kbay_op& definition) {
  const kbay_op known = read_sized(definition);
  const std::string name = text_or_empty(known.name);
  if (!is_name(name) || name.find('.') >= name.size() - 1)
    refuse("the op ", quote(name), " is not named NAMESPACE.OP");
  if (known.infer == nullptr || known.reference == nullptr || known.input_count < 1 ||
      known.output_count < 1)
    refuse("the op ", name, " needs infer, reference, an input and an output");
  OpDef op{.name = known.name,
           .min_inputs = static_cast<std::size_t>(known.input_count),
           .max_inputs = static_cast<std::size_t>(known.input_count),
           .infer = infer,
           .rounding = known.decompose != nullptr ? Rounding::as_decomposed : Rounding::normwise,
           .gradient = known.gradient != nullptr ? gradient : nullptr,
           .definition = &definition};
  for (int i = 0; i < known.attribute_count; ++i)
    op.attributes.push_back(adapt_attribute(read_sized(*known.attributes[i]), name));
  if (known.decompose != nullptr)
    op.decompose = [op](const Values& inputs, const Attributes& attributes) {
      return decompose(op, inputs, attributes);
    };
  return op;
}

}  // namespace kbay::detail
