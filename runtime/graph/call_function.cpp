#include <kbay/custom_op.hpp>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "graph/defined_ops.hpp"

namespace kbay {

using namespace detail;

namespace {

Attribute attribute_from(const OpDef& op, const AttributeDef& wanted, const Argument& given) {
  using enum AttributeKind;
  const auto* const word = std::get_if<std::string>(&given);
  const auto* const list = std::get_if<Shape>(&given);
  const auto* const value = std::get_if<Value>(&given);
  const Number* const plain = value == nullptr ? nullptr : Access::number(*value);
  const auto* const whole = std::get_if<std::int64_t>(plain);
  if (wanted.kind == text && word != nullptr) return *word;
  if (wanted.kind == dtype && word != nullptr && parse_dtype(*word)) return *parse_dtype(*word);
  if (wanted.kind == integers && list != nullptr) return *list;
  if (wanted.kind == integers && whole != nullptr) return Shape{*whole};
  if (wanted.kind == integer && whole != nullptr) return *whole;
  if (wanted.kind == tensor && value != nullptr) return true;
  if (plain != nullptr &&
      (wanted.kind == number || (wanted.kind == boolean && std::holds_alternative<bool>(*plain))))
    return std::visit([](auto held) { return Attribute(held); }, *plain);
  constexpr const char* kKinds[] = {
      "true or false",       "an integer", "a number", "a list of integers",
      "a dtype such as f32", "a tensor",   "text"};
  refuse(op.name, ": ", wanted.name, " has to be ", kKinds[static_cast<int>(wanted.kind)]);
}

const AttributeDef& attribute_named(const OpDef& op, const std::string& keyword) {
  auto found = std::ranges::find(op.attributes, keyword, &AttributeDef::name);
  if (found == op.attributes.end() && op.definition == nullptr)
    found = std::ranges::find_if(op.attributes, [&](const AttributeDef& known) {
      return names_attribute(keyword, known.name);
    });
  if (found != op.attributes.end()) return *found;
  std::vector<std::string> names;
  for (const AttributeDef& known : op.attributes) names.emplace_back(known.name);
  refuse(op.name, " has no keyword ", quote(keyword), "; it has ",
         names.empty() ? "none" : join(names, ", "));
}

}  // namespace

bool detail::names_attribute(std::string_view keyword, std::string_view attribute) {
  constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
      {"axis", "axes"}, {"axes", "axis"}, {"keepdim", "keepdims"}};
  return keyword == attribute || std::ranges::count(kAliases, std::pair(keyword, attribute)) > 0;
}

std::vector<Value> call_function(const Graph& graph, std::string_view name,
                                 const std::vector<Argument>& positional,
                                 const std::map<std::string, Argument>& keywords) {
  const OpDef* const op = find_op(name);
  if (op == nullptr) refuse(why_undefined(name));
  std::vector<Value> inputs;
  std::map<const AttributeDef*, const Argument*> given;  // in the order of the op's attributes
  const auto give = [&](const AttributeDef& wanted, const Argument& argument) {
    if (!given.emplace(&wanted, &argument).second)
      refuse(name, ": ", wanted.name, " is given twice");
  };
  auto next = op->attributes.begin();
  for (const Argument& argument : positional) {
    if (inputs.size() >= op->max_inputs && next != op->attributes.end()) {
      give(*next++, argument);
    } else if (const auto* const value = std::get_if<Value>(&argument)) {
      inputs.push_back(*value);
    } else {
      refuse(name, ": operand ", inputs.size() + 1, " has to be a tensor or a number");
    }
  }
  for (const auto& [keyword, argument] : keywords) give(attribute_named(*op, keyword), argument);
  Attributes attributes;
  for (const auto& [wanted, argument] : given) {
    attributes.set(wanted->name, attribute_from(*op, *wanted, *argument));
    if (wanted->kind == AttributeKind::tensor) inputs.push_back(std::get<Value>(*argument));
  }
  return apply(Access::data(graph), *op, std::move(inputs), attributes);
}

}  // namespace kbay
