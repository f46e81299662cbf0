// The tools of a graph pass: a sweep over the nodes, and a value wrapper for pattern matching.
#pragma once

#include "graph/passes/passes.hpp"

namespace kbay::detail {

/// A value of the graph that is being rewritten. A reference that it returns is valid until the
/// next op is added.
class Expr {
 public:
  Expr(Rewriter& rewriter, ValueId id) : rewriter_(&rewriter), id_(id) {}

  [[nodiscard]] ValueId id() const { return id_; }
  [[nodiscard]] Value value() const;
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Shape shape() const;
  /// The number of uses, as an operand of a live node or as a graph output.
  [[nodiscard]] int uses() const;
  /// The index of its producer, or kNone for an input.
  [[nodiscard]] NodeId position() const;
  /// Null for an input.
  [[nodiscard]] const Node* producer() const;
  [[nodiscard]] bool is(std::string_view op) const {
    const Node* const node = producer();
    return node != nullptr && node->op->name == op;
  }
  /// Whether it is produced by `op` and has a single use, so that it dies with its consumer.
  [[nodiscard]] bool is_single_use(std::string_view op) const { return is(op) && uses() == 1; }
  /// An operand of its producer.
  Expr operator[](std::size_t operand) const { return {*rewriter_, producer()->inputs[operand]}; }
  template <class T>
  [[nodiscard]] T attribute(std::string_view name) const {
    return producer()->attributes.get<T>(name);
  }
  /// The number in every element, as its dtype stores it, if it is a literal or a view of one.
  [[nodiscard]] std::optional<double> number() const;

  bool operator==(const Expr&) const = default;

 private:
  Rewriter* rewriter_;
  ValueId id_;
};

class Rewriter {
 public:
  /// Returns what replaces a node's first output, or an empty Value. It may add ops.
  using Rule = std::function<Value(Expr root)>;

  Rewriter(RewrittenGraph& rewritten, bool keeps_specials, const IsOffered& offered)
      : result(rewritten),
        graph(*rewritten.graph),
        exact_specials(keeps_specials),
        is_offered(offered) {}

  /// Offers each live node to `rule`, producers first, and returns how many it replaced. A rule
  /// sees the replacements made so far. One of another dtype or shape is ignored. A reshape that
  /// changes nothing is always dropped.
  int sweep(const Rule& rule);

  RewrittenGraph& result;
  GraphData& graph;
  /// Forbids rewrites that give a number where the original graph gives NaN.
  const bool exact_specials;
  const IsOffered& is_offered;

 private:
  friend class Expr;

  void add_uses(ValueId value, int count);

  std::vector<int> uses_;
  std::vector<Node> previous_nodes_;  // kept for its capacity
};

}  // namespace kbay::detail
