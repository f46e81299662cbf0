#pragma once

#include <functional>

#include "graph/lexer.hpp"
#include "graph/parse.hpp"

namespace kbay::detail {

/// Reads expressions, with Python's precedence, and adds their ops to a graph.
class ExpressionParser {
 public:
  using Lookup = std::function<Value(const Token& name)>;

  ExpressionParser(Lexer& lexer, std::shared_ptr<GraphData> graph, Lookup lookup,
                   ApplyGrad apply_grad)
      : lexer_(lexer),
        graph_(std::move(graph)),
        lookup_(std::move(lookup)),
        apply_grad_(std::move(apply_grad)) {}

  /// More than one value only where the whole expression is a call with several results.
  std::vector<Value> results();
  std::int64_t integer();
  Shape integers();
  /// An error lists `others` after the dtypes.
  DType dtype(std::string_view others = "");
  void expect(std::string_view symbol);

  /// Runs `action`, and adds the token's position to any error that it throws.
  template <class Action>
  auto at(const Token& token, Action action) const {
    try {
      return action();
    } catch (const Error& error) {
      lexer_.fail_at(token, error.what(), error.code());
    }
  }

 private:
  struct Parsed {
    Token start;
    std::vector<Value> values;
  };

  Parsed comparison();
  Parsed sum();
  Parsed product();
  Parsed unary();
  Parsed primary();
  Parsed call(const Token& name);
  Attribute attribute(AttributeKind kind);
  Number plain_number();
  [[nodiscard]] Value number(const Token& token) const;
  [[nodiscard]] Value single(const Parsed& parsed) const;
  Value combine(const Token& symbol, std::string_view op, std::vector<Value> operands);

  Lexer& lexer_;
  std::shared_ptr<GraphData> graph_;
  Lookup lookup_;
  ApplyGrad apply_grad_;
  int depth_ = 0;
};

}  // namespace kbay::detail
