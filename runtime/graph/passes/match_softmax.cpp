// match_softmax: softmax and log_softmax, written out with exp and sum.
#include <kbay/ops.hpp>

#include "base/dtype.hpp"
#include "graph/passes/algebra.hpp"

namespace kbay::detail {
namespace {

/// `op` of `logits`, if `total` is the sum of their exponentials along one axis.
Value along_summed_axis(std::string_view op, Expr logits, Expr total, bool exact_specials) {
  const std::optional<Statistic> summed = statistic_of(total, "sum");
  if (!summed || summed->axes.size() != 1 || !summed->operand.is("exp") ||
      summed->operand[0] != logits || !is_statistic(total, "sum", summed->operand, summed->axes))
    return {};
  const bool is_shifted =
      logits.is("sub") && is_statistic(logits[1], "max", logits[0], summed->axes);
  // Without subtracting the max, +inf makes only its own element NaN, and not the whole row.
  if (!is_shifted && exact_specials) return {};
  // After a shift along another axis, whole rows may underflow and give NaN as written.
  if (!is_shifted && logits.is("sub") && statistic_of(logits[1], "max")) return {};
  return apply_one(op, {(is_shifted ? logits[0] : logits).value()}, {{"axis", summed->axes[0]}});
}

}  // namespace

int match_softmax(Rewriter& rewriter) {
  return rewriter.sweep([&](Expr root) -> Value {
    if (!is_float(root.dtype())) return {};
    if (root.is("sub") && root[1].is_single_use("log"))
      return along_summed_axis("log_softmax", root[0], root[1][0], rewriter.exact_specials);
    if (!root.is("div") && !root.is("mul")) return without_casts(root, {"softmax", "log_softmax"});
    const auto [coefficient, factors, divisors] = product_of(root);
    if (coefficient != 1 || factors.size() != 1 || divisors.size() != 1 || !factors[0].is("exp") ||
        factors[0].uses() != 2)
      return {};
    return along_summed_axis("softmax", factors[0][0], divisors[0], rewriter.exact_specials);
  });
}

}  // namespace kbay::detail
