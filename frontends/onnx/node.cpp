#include "node.hpp"

#include "ops/shapes.hpp"

namespace kbay::onnx {

std::int64_t Attributes::integer(std::string_view name,
                                 std::optional<std::int64_t> fallback) const {
  return get<std::int64_t>(name, fallback);
}

std::int64_t Attributes::size(std::string_view name, std::int64_t least,
                              std::optional<std::int64_t> fallback) const {
  return bounded(name, integer(name, fallback), least);
}

bool Attributes::flag(std::string_view name, bool fallback) const {
  return integer(name, fallback ? 1 : 0) != 0;
}

double Attributes::real(std::string_view name, double fallback) const {
  return get<double>(name, fallback);
}

std::string Attributes::choice(std::string_view name,
                               std::initializer_list<std::string_view> choices) const {
  auto text = get<std::string>(name, std::string(*choices.begin()));
  if (std::ranges::find(choices, text) == choices.end())
    unsupported("{}={} is not one of: {}", name, quote(text),
                fmt::join(choices.begin(), choices.end(), ", "));
  return text;
}

Node::Node(const Instruction& instruction, const std::vector<Symbol*>& inputs,
           GraphBuilder& builder)
    : Attributes(instruction),
      result_type(!inputs.empty() && inputs[0] != nullptr ? inputs[0]->type : nullptr),
      inputs_(inputs),
      builder_(builder) {}

bool Node::given(std::size_t input) const {
  return input < inputs_.size() && inputs_[input] != nullptr;
}

bool Node::wants(std::size_t output) const {
  return output < instruction.outputs.size() && instruction.outputs[output] != kOmitted;
}

Symbol& Node::symbol(std::size_t input) const {
  if (!given(input)) refuse("input {} is missing", input);
  return *inputs_[input];
}

Value Node::operator[](std::size_t input) const {
  const Value value = stored(input);
  return value.dtype() == dtype(input) ? value : cast(value, dtype(input));
}

std::optional<Value> Node::optional(std::size_t input) const {
  return given(input) ? std::optional((*this)[input]) : std::nullopt;
}

std::int64_t Node::axis(std::optional<std::int64_t> fallback) const {
  return normalized_axis(integer("axis", fallback), rank());
}

const Tensor& Node::known(std::size_t input) const {
  if (!is_known(input)) throw NeedsValues(instruction.inputs[input]);
  return symbol(input).known;
}

Shape Node::integers(std::size_t input) const { return known(input).to_vector<std::int64_t>(); }

std::vector<double> Node::reals(std::size_t input) const {
  return known(input).to_vector<double>();
}

Shape Node::list(std::string_view attribute, std::size_t input) const {
  return given(input) ? integers(input) : get<Shape>(attribute, Shape());
}

Value Node::positions(std::int64_t size, DType dtype) const {
  return arange(graph(), 0, size, 1, dtype);
}

const Tensor& HostCall::operator[](std::size_t input) const {
  if (!given(input)) refuse("input {} is missing", input);
  return inputs[input].tensor;
}

}  // namespace kbay::onnx
