// half_weights: x @ cast(w, f32) becomes mixed_matmul, which reads w in its own half dtype.
#include <kbay/ops.hpp>

#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/passes/rewriter.hpp"

namespace kbay::detail {
namespace {

/// The f16 or bf16 value that `wide` was cast from, with any views after the cast applied to it.
std::optional<Value> before_cast(Expr wide, int views) {
  if (wide.is("cast"))
    return is_half(wide[0].dtype()) ? std::optional(wide[0].value()) : std::nullopt;
  if (views == 0 || wide.producer() == nullptr || wide.producer()->op->kind != OpKind::view ||
      wide.is("barrier") || wide.is("broadcast"))
    return std::nullopt;
  const std::optional<Value> inner = before_cast(wide[0], views - 1);
  if (!inner) return std::nullopt;
  const Node view = *wide.producer();
  return apply_one(view.op->name, {*inner}, view.attributes);
}

}  // namespace

int half_weights(Rewriter& rewriter) {
  return rewriter.sweep([](Expr root) -> Value {
    constexpr int kMostViews = 6;
    if (!root.is("matmul") || root.dtype() != DType::f32) return {};
    const std::optional<Value> weights = before_cast(root[1], kMostViews);
    if (!weights) return {};
    const Shape result = root.shape();
    const Shape right = weights->shape();
    const Shape batch(right.begin(), right.end() - 2);
    if (batch == Shape(result.begin(), result.end() - 2))
      return apply_one("mixed_matmul", {root[0].value(), *weights});
    // The weights must not be broadcast: a device that converts them first would convert each copy.
    if (element_count(batch) != 1) return {};
    const Shape matrix(right.end() - 2, right.end());
    const Value rows =
        reshape(root[0].value(), {element_count({result.begin(), result.end() - 1}), matrix[0]});
    return reshape(apply_one("mixed_matmul", {rows, reshape(*weights, matrix)}), result);
  });
}

}  // namespace kbay::detail
