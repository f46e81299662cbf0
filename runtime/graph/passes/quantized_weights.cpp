// quantized_weights: products and lookups read block-quantized weights without expanding them.
#include <kbay/ops.hpp>

#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/passes/rewriter.hpp"

namespace kbay::detail {
namespace {

/// The format from which the value is dequantized, or null.
const BlockTraits* format_behind(Expr value) {
  const Node* const node = value.producer();
  return node == nullptr ? nullptr : find_block_format(&BlockTraits::dequantize, node->op->name);
}

Value product(Expr root) {
  const Expr right = root[1];
  if (right.shape().size() != 2 ||
      !(right.is("transpose") || (right.is("permute") && right.attribute<Axes>("axes")[0] == 1)))
    return {};
  const BlockTraits* const format = format_behind(right[0]);
  if (format == nullptr) return {};
  const Shape left = root[0].shape();
  const Value rows =
      reshape(root[0].value(), {element_count({left.begin(), left.end() - 1}), left.back()});
  return reshape(apply_one(format->matmul, {rows, right[0][0].value()}), root.shape());
}

/// Picks the rows before they are dequantized.
Value selection(Expr root) {
  const BlockTraits* const format = format_behind(root[0]);
  if (format == nullptr || root.attribute<std::int64_t>("axis") + 1 == std::ssize(root.shape()))
    return {};
  const Value bytes = root[0][0].value();
  const Node node = *root.producer();
  const std::vector<Value> operands =
      root.is("slice") ? std::vector{bytes} : std::vector{bytes, root[1].value()};
  return apply_one(format->dequantize, {apply_one(node.op->name, operands, node.attributes)});
}

}  // namespace

int quantized_weights(Rewriter& rewriter) {
  return rewriter.sweep([](Expr root) -> Value {
    if (root.is("matmul")) return product(root);
    return root.is("index_select") || root.is("slice") ? selection(root) : Value();
  });
}

}  // namespace kbay::detail
