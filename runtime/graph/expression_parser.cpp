#include "graph/expression_parser.hpp"

#include <algorithm>
#include <charconv>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "graph/defined_ops.hpp"
#include "graph/folding.hpp"
#include "graph/graph_data.hpp"

namespace kbay::detail {
namespace {

constexpr int kMaxDepth = 256;

std::string_view comparison_op(const Token& token) {
  constexpr std::pair<std::string_view, std::string_view> kOps[] = {
      {"==", "eq"}, {"!=", "ne"}, {"<", "lt"}, {"<=", "le"}, {">", "gt"}, {">=", "ge"}};
  for (const auto& [symbol, op] : kOps) {
    if (token.is(symbol)) return op;
  }
  return {};
}

}  // namespace

std::vector<Value> ExpressionParser::results() { return comparison().values; }

void ExpressionParser::expect(std::string_view symbol) {
  if (!lexer_.take_if(symbol)) {
    lexer_.fail_at(lexer_.peek(),
                   cat("expected '", symbol, "' but found ", lexer_.peek().describe()));
  }
}

Value ExpressionParser::single(const Parsed& parsed) const {
  if (parsed.values.size() != 1) {
    lexer_.fail_at(parsed.start, cat("this gives ", parsed.values.size(),
                                     " results; assign them to names first"));
  }
  return parsed.values.front();
}

Value ExpressionParser::combine(const Token& symbol, std::string_view op,
                                std::vector<Value> operands) {
  if (const std::optional<Value> folded = fold(op, operands)) return *folded;
  return at(symbol, [&] { return apply(graph_, op_named(op), std::move(operands)).front(); });
}

ExpressionParser::Parsed ExpressionParser::comparison() {
  Parsed result = sum();
  if (comparison_op(lexer_.peek()).empty()) return result;
  Value left = single(result);
  for (bool first = true; !comparison_op(lexer_.peek()).empty(); first = false) {
    const Token symbol = lexer_.take();
    const Value right = single(sum());
    const Value holds = combine(symbol, comparison_op(symbol), {left, right});
    result.values = {first ? holds : combine(symbol, "mul", {result.values[0], holds})};
    left = right;
  }
  return result;
}

ExpressionParser::Parsed ExpressionParser::sum() {
  Parsed left = product();
  while (lexer_.peek().is("+") || lexer_.peek().is("-")) {
    const Token symbol = lexer_.take();
    left.values = {
        combine(symbol, symbol.is("+") ? "add" : "sub", {single(left), single(product())})};
  }
  return left;
}

ExpressionParser::Parsed ExpressionParser::product() {
  Parsed left = unary();
  while (lexer_.peek().is("*") || lexer_.peek().is("/") || lexer_.peek().is("@")) {
    const Token symbol = lexer_.take();
    const std::string_view scaling = symbol.is("*") ? "mul" : "div";
    left.values = {
        combine(symbol, symbol.is("@") ? "matmul" : scaling, {single(left), single(unary())})};
  }
  return left;
}

// Every kind of nesting recurses through here, so this is where the depth is limited.
ExpressionParser::Parsed ExpressionParser::unary() {
  const Token start = lexer_.peek();
  if (depth_++ > kMaxDepth) {
    lexer_.fail_at(start, "the expression is past the limit of 256 levels of nesting",
                   ErrorCode::limit);
  }
  Parsed result;
  if (lexer_.take_if("-")) {
    result = {start, {combine(start, "neg", {single(unary())})}};
  } else {
    result = lexer_.take_if("+") ? unary() : primary();
  }
  --depth_;
  return result;
}

ExpressionParser::Parsed ExpressionParser::primary() {
  const Token token = lexer_.take();
  if (token.is("(")) {
    Parsed inner = comparison();
    expect(")");
    return inner;
  }
  if (token.kind == TokenKind::number) return {token, {number(token)}};
  if (token.kind != TokenKind::name || token.is("return")) {
    lexer_.fail_at(token, cat("expected a value but found ", token.describe()));
  }
  if (token.is("true") || token.is("True")) return {token, {true}};
  if (token.is("false") || token.is("False")) return {token, {false}};
  if (token.is("inf")) return {token, {std::numeric_limits<double>::infinity()}};
  if (token.is("nan")) return {token, {std::numeric_limits<double>::quiet_NaN()}};
  return lexer_.take_if("(") ? call(token) : Parsed{token, {lookup_(token)}};
}

Value ExpressionParser::number(const Token& token) const {
  const auto read = [&](auto value) -> Value {
    const auto [stop, problem] = std::from_chars(token.text.begin(), token.text.end(), value);
    if (stop != token.text.end())
      lexer_.fail_at(token,
                     cat(quote(token.text),
                         " is not a number; a name that starts with a digit goes in backquotes"));
    if (problem != std::errc{}) lexer_.fail_at(token, cat(quote(token.text), " is out of range"));
    return value;
  };
  const bool whole = token.text.find_first_not_of("0123456789") == std::string_view::npos;
  return whole ? read(std::int64_t{}) : read(double{});
}

ExpressionParser::Parsed ExpressionParser::call(const Token& name) {
  const OpDef* op = find_op(name.text);
  if (op == nullptr) lexer_.fail_at(name, why_undefined(name.text));
  std::vector<Value> inputs;
  Attributes attributes;
  std::map<const AttributeDef*, Value> optional_inputs;
  auto next_positional = op->attributes.begin();
  while (!lexer_.peek().is(")")) {
    const Token start = lexer_.peek();
    Lexer ahead = lexer_;
    ahead.take();
    auto def = op->attributes.end();
    if (start.kind == TokenKind::name && ahead.take_if("=")) {
      lexer_ = ahead;
      def = std::ranges::find(op->attributes, start.text, &AttributeDef::name);
      if (def == op->attributes.end() && op->definition == nullptr)
        def = std::ranges::find_if(op->attributes, [&](const AttributeDef& known) {
          return names_attribute(start.text, known.name);
        });
      if (def == op->attributes.end()) {
        std::vector<std::string> names;
        for (const AttributeDef& known : op->attributes) names.emplace_back(known.name);
        lexer_.fail_at(start, cat(op->name, " has no keyword ", quote(start.text), "; it has ",
                                  names.empty() ? "none" : join(names, ", ")));
      }
    } else if (start.kind == TokenKind::string && inputs.empty()) {
      def = std::ranges::find(op->attributes, AttributeKind::text, &AttributeDef::kind);
    } else if (inputs.size() >= op->max_inputs && next_positional != op->attributes.end()) {
      def = next_positional++;
    }

    if (def == op->attributes.end()) {
      inputs.push_back(single(comparison()));
    } else if (attributes.find(def->name) != nullptr) {
      lexer_.fail_at(start, cat(def->name, " is given twice"));
    } else if (def->kind == AttributeKind::tensor) {
      attributes.set(def->name, true);
      optional_inputs.emplace(&*def, single(comparison()));
    } else {
      attributes.set(def->name, attribute(def->kind));
    }
    if (!lexer_.take_if(",")) break;
  }
  expect(")");
  if (inputs.size() == op->max_inputs) {
    if (const std::optional<Value> folded = fold(op->name, inputs)) return {name, {*folded}};
  }
  for (const auto& [def, value] : optional_inputs) inputs.push_back(value);
  // In graph text, a reshape to the operand's own shape is a legacy spelling of `barrier`.
  if (const Attribute* shape = attributes.find("shape");
      op->name == "reshape" && inputs.size() == 1 && shape != nullptr &&
      std::get<Shape>(*shape) == inputs[0].shape())
    op = &op_named("barrier");
  return {name, at(name, [&] {
            return op->name == "grad" && apply_grad_
                       ? apply_grad_(std::move(inputs))
                       : apply(graph_, *op, std::move(inputs), attributes);
          })};
}

Attribute ExpressionParser::attribute(AttributeKind kind) {
  if (kind == AttributeKind::dtype) return dtype();
  if (kind == AttributeKind::integer) return integer();
  if (kind == AttributeKind::integers) return lexer_.peek().is("[") ? integers() : Shape{integer()};
  const Token start = lexer_.peek();
  if (kind == AttributeKind::text) {
    if (lexer_.take().kind != TokenKind::string) lexer_.fail_at(start, "expected text in quotes");
    return std::string(start.text.substr(1, start.text.size() - 2));
  }
  const Number value = plain_number();
  if (kind == AttributeKind::boolean && !std::holds_alternative<bool>(value)) {
    lexer_.fail_at(start, "expected true or false");
  }
  return std::visit([](auto plain) { return Attribute(plain); }, value);
}

Number ExpressionParser::plain_number() {
  const Parsed parsed = sum();
  const Value value = single(parsed);
  if (Access::number(value) == nullptr)
    lexer_.fail_at(parsed.start, "expected a plain number, not a tensor");
  return *Access::number(value);
}

std::int64_t ExpressionParser::integer() {
  const Token start = lexer_.peek();
  const Number value = plain_number();
  // A quotient of sizes, such as D / 2, is a double.
  if (const auto* real = std::get_if<double>(&value);
      real != nullptr && *real == std::trunc(*real) && std::abs(*real) < 0x1p53)
    return static_cast<std::int64_t>(*real);
  if (!std::holds_alternative<std::int64_t>(value)) lexer_.fail_at(start, "expected an integer");
  return std::get<std::int64_t>(value);
}

Shape ExpressionParser::integers() {
  Shape list;
  expect("[");
  while (!lexer_.peek().is("]")) {
    list.push_back(integer());
    if (!lexer_.take_if(",")) break;
  }
  expect("]");
  return list;
}

DType ExpressionParser::dtype(std::string_view others) {
  const Token token = lexer_.take();
  const std::optional<DType> parsed = parse_dtype(token.text);
  if (!parsed) {
    lexer_.fail_at(token, cat("expected a type (f64, f32, f16, bf16, i64, i32, i8, u8 or bool)",
                              others, " but found ", token.describe()));
  }
  return *parsed;
}

}  // namespace kbay::detail
