// The statements of graph text.
#include "graph/parse.hpp"

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "graph/expression_parser.hpp"
#include "graph/graph_data.hpp"

namespace kbay {

using namespace detail;

namespace {

constexpr std::int64_t kTextVersion = 1;

class StatementParser {
 public:
  StatementParser(std::string_view text, const ParseOptions& options)
      : find_(options.find ? options.find : [](auto&&...) { return std::nullopt; }),
        sizes_(options.sizes),
        used_sizes_(options.used_sizes),
        lexer_(text, options.source),
        start_(lexer_),
        expressions_(
            lexer_, Access::data(graph_), [this](const Token& name) { return use(name); },
            options.apply_grad) {}

  Graph parse() {
    bool returned = false;
    for (bool first = true; skip_empty_statements(); first = false) {
      if (returned) lexer_.fail_at(lexer_.peek(), "nothing may follow 'return'");
      Access::data(graph_)->current_line = lexer_.peek().line;
      returned = lexer_.take_if("return");
      returned ? return_list() : statement(first);
      if (!lexer_.peek().ends_statement()) {
        lexer_.fail_at(lexer_.peek(), cat("expected the end of the statement but found ",
                                          lexer_.peek().describe()));
      }
    }
    if (!returned) return_unused();
    if (graph_.outputs().empty() && Access::data(graph_)->overwritten.empty()) {
      lexer_.fail_at(lexer_.peek(), "the graph computes nothing: assign a name, as in y = x * 2");
    }
    Access::data(graph_)->current_line = 0;
    return graph_;
  }

 private:
  struct Binding {
    Value value;
    Token token;
    bool used = false;
  };

  bool skip_empty_statements() {
    while (lexer_.peek().kind == TokenKind::end_of_statement) lexer_.take();
    return lexer_.peek().kind != TokenKind::end_of_text;
  }

  void statement(bool first) {
    Lexer ahead = lexer_;
    const Token start = ahead.take();
    const Token& second = ahead.peek();
    if (first && start.is("version") && second.kind == TokenKind::number) return version();
    if (start.kind == TokenKind::name && second.is(":")) return declaration();
    if (start.kind == TokenKind::name && (second.is("=") || second.is(","))) return assignment();
    bare_expression();
  }

  void version() {
    const Token word = lexer_.take();
    if (const std::int64_t found = expressions_.integer(); found != kTextVersion) {
      lexer_.fail_at(word,
                     cat("this is graph text of version ", found,
                         ", and this release reads version ", kTextVersion),
                     ErrorCode::unsupported);
    }
  }

  void declaration() {
    const Token name = new_name();
    expressions_.expect(":");
    TensorSpec spec;
    spec.constant = lexer_.take_if("const");
    const BlockTraits* const format = find_block_format(&BlockTraits::name, lexer_.peek().text);
    if (format != nullptr) {
      lexer_.take();
    } else {
      spec.dtype = expressions_.dtype(" or a block format such as q4_0,");
    }
    in_declared_shape_ = true;
    if (lexer_.peek().is("[")) spec.shape = expressions_.integers();
    in_declared_shape_ = false;
    if (format != nullptr) {
      spec = expressions_.at(name, [&] { return blocks_for(*format, spec.shape); });
      spec.constant = true;
    }
    if (lexer_.take_if("strides")) spec.strides = expressions_.integers();
    if (lexer_.take_if("align")) spec.alignment = expressions_.integer();

    if (const std::optional<TensorSpec> given = find_(name.name(), spec.dtype)) {
      const TensorSpec& actual = *given;
      const bool has_other_format =
          format != nullptr && actual.format != BlockFormat::none && actual.format != spec.format;
      if (actual.dtype != spec.dtype || actual.shape != spec.shape || has_other_format) {
        lexer_.fail_at(name,
                       cat(quote(name.text), " is declared as ", spec,
                           ", but the tensor given for it is ", actual, describe_sizes()),
                       ErrorCode::invalid_argument);
      }
      if (!actual.strides.empty()) spec.strides = actual.strides;
      if (actual.alignment != 0) spec.alignment = actual.alignment;
      spec.constant = spec.constant || actual.constant;
    }
    declare(name, spec);
  }

  [[nodiscard]] std::string describe_sizes() const {
    std::vector<std::string> parts;
    for (const auto& [name, size] : sizes_) parts.push_back(cat(name, "=", size));
    return parts.empty() ? "" : cat("; the sizes are ", join(parts, ", "));
  }

  /// Infers named sizes from the given tensors, by scanning all declarations in the text.
  [[nodiscard]] std::map<std::string, std::int64_t> sizes_of_given_tensors() const {
    std::map<std::string, std::int64_t> found;
    Token previous;
    for (Lexer ahead = start_; ahead.peek().kind != TokenKind::end_of_text;) {
      const Token name = std::exchange(previous, ahead.take());
      if (!previous.is(":") || name.kind != TokenKind::name) continue;
      ahead.take_if("const");
      const Token type = ahead.take();
      const std::optional<TensorSpec> given = find_(name.name(), parse_dtype(type.text));
      if (!given || !ahead.take_if("[")) continue;
      Shape shape = type.is("u8") ? given->shape : value_shape(*given);
      const BlockTraits* const format = find_block_format(&BlockTraits::name, type.text);
      if (format != nullptr && given->format == BlockFormat::none && !shape.empty())
        shape.back() = shape.back() / format->bytes * format->elements;
      const auto ends_size = [&] {
        return ahead.peek().is(",") || ahead.peek().is("]") || ahead.peek().ends_statement();
      };
      for (const std::int64_t size : shape) {
        const Token first = ahead.take();
        if (first.kind == TokenKind::name && ends_size()) found.emplace(first.name(), size);
        while (!ends_size()) ahead.take();
        if (!ahead.take_if(",")) break;
      }
    }
    return found;
  }

  Value bind_size(const Token& name) {
    if (!given_sizes_) given_sizes_ = sizes_of_given_tensors();
    const auto found = given_sizes_->find(name.name());
    if (found == given_sizes_->end()) {
      lexer_.fail_at(name, cat("the size ", quote(name.text), " is not known: give a tensor that ",
                               "has it, or --dim ", name.name(), "=NUMBER"));
    }
    return sizes_.insert(*found).first->second;
  }

  void assignment() {
    std::vector<Token> names{new_name()};
    while (lexer_.take_if(",")) names.push_back(new_name());
    expressions_.expect("=");
    const std::vector<Value> values = expressions_.results();
    if (values.size() != names.size()) {
      lexer_.fail_at(names[0],
                     cat("the right side gives ", values.size(), " result",
                         values.size() == 1 ? "" : "s", " and the left side names ", names.size()));
    }
    for (std::size_t i = 0; i < names.size(); ++i) assign(names[i].name(), names[i], values[i]);
  }

  void bare_expression() {
    const Token start = lexer_.peek();
    const std::vector<Value> values = expressions_.results();
    const GraphData& data = *Access::data(graph_);
    const NodeId producer =
        Access::id(values[0]) < 0 ? kNone : data.values[Access::id(values[0])].producer;
    if (producer != kNone && data.nodes[producer].op->kind == OpKind::overwrite) return;
    if (values.size() != 1)
      lexer_.fail_at(start, cat("this gives ", values.size(), " results; assign them to names"));
    assign("out", start, values[0]);
  }

  void return_list() {
    if (lexer_.peek().ends_statement()) return;
    do {
      const Token name = name_token();
      const Value value = use(name);
      const Strides strides = lexer_.take_if("strides") ? expressions_.integers() : Strides{};
      expressions_.at(name, [&] { graph_.output(name.name(), value, strides); });
    } while (lexer_.take_if(","));
  }

  void return_unused() {
    for (const std::string& name : assigned_) {
      const Binding& binding = bindings_.at(name);
      if (!binding.used) graph_.output(name, binding.value);
    }
  }

  Token name_token() {
    const Token name = lexer_.take();
    if (name.kind != TokenKind::name)
      lexer_.fail_at(name, cat("expected a name but found ", name.describe()));
    if (name.name().empty()) lexer_.fail_at(name, "there is no name between the backquotes");
    return name;
  }

  Token new_name() {
    const Token name = name_token();
    if (is_reserved_word(name.text))
      lexer_.fail_at(name, cat(quote(name.text), " is a reserved word"));
    require_unbound(name.name(), name);
    return name;
  }

  void require_unbound(const std::string& name, const Token& token) const {
    if (sizes_.contains(name)) lexer_.fail_at(token, cat(quote(name), " is the name of a size"));
    if (const auto earlier = bindings_.find(name); earlier != bindings_.end()) {
      lexer_.fail_at(token, cat(quote(name), " already has a value, from line ",
                                earlier->second.token.line, "; a name is assigned once"));
    }
  }

  void assign(const std::string& name, const Token& token, const Value& value) {
    require_unbound(name, token);
    bindings_.emplace(name, Binding{value, token});
    assigned_.push_back(name);
  }

  Value declare(const Token& name, const TensorSpec& spec) {
    Value value = expressions_.at(name, [&] { return graph_.input(name.name(), spec); });
    bindings_.emplace(name.name(), Binding{value, name});
    return value;
  }

  Value use(const Token& name) {
    if (const auto bound = bindings_.find(name.name()); bound != bindings_.end()) {
      bound->second.used = true;
      return bound->second.value;
    }
    if (const auto size = sizes_.find(name.name()); size != sizes_.end() || in_declared_shape_) {
      if (used_sizes_ != nullptr && std::ranges::count(*used_sizes_, name.name()) == 0)
        used_sizes_->push_back(name.name());
      return size != sizes_.end() ? Value(size->second) : bind_size(name);
    }
    const std::optional<TensorSpec> given = find_(name.name(), std::nullopt);
    if (!given) {
      lexer_.fail_at(name, cat("unknown name ", quote(name.text), ": assign it, declare it (",
                               name.text, ": f32[2,3]) or give a tensor for it"));
    }
    return declare(name, *given);
  }

  FindInput find_;
  std::map<std::string, std::int64_t> sizes_;
  std::vector<std::string>* used_sizes_;
  std::optional<std::map<std::string, std::int64_t>> given_sizes_;
  bool in_declared_shape_ = false;
  Graph graph_;
  Lexer lexer_;
  const Lexer start_;
  ExpressionParser expressions_;
  std::unordered_map<std::string, Binding> bindings_;
  std::vector<std::string> assigned_;
};

}  // namespace

FindInput detail::among(const std::map<std::string, TensorSpec>& known) {
  return [&known](const std::string& name, std::optional<DType>) {
    const auto found = known.find(name);
    return found == known.end() ? std::nullopt : std::optional(found->second);
  };
}

Graph detail::parse_text(std::string_view text, const ParseOptions& options) {
  for (const auto& [name, size] : options.sizes) {
    if (size < 0) refuse("the size ", quote(name), " is negative");
  }
  return StatementParser(text, options).parse();
}

Graph Graph::parse(std::string_view text, const std::map<std::string, TensorSpec>& known,
                   std::string_view source) {
  return parse(text, known, source, {});
}

Graph Graph::parse(std::string_view text, const std::map<std::string, TensorSpec>& known,
                   std::string_view source, const std::map<std::string, std::int64_t>& sizes) {
  return parse_text(text, {.find = among(known), .sizes = sizes, .source = source});
}

}  // namespace kbay
