// Normal forms of small expressions, so that a matcher need not know every way to spell one. They
// look only through values with a single use, and only a few ops deep.
#pragma once

#include <array>

#include "graph/passes/rewriter.hpp"

namespace kbay::detail {

/// coefficient * factors / divisors
struct Product {
  double coefficient = 1;
  std::vector<Expr> factors{};
  std::vector<Expr> divisors{};
};
Product product_of(Expr root);

/// offset + scale * inner
struct Affine {
  Expr inner;
  double scale = 1;
  double offset = 0;
};
/// With `through_reshapes`, inner has the same elements in the same order, in any shape.
Affine affine_of(Expr root, bool through_reshapes = false);

/// The coefficients of `root` as a polynomial in `x`, from the constant up to the cubic one.
using Cubic = std::array<double, 4>;
std::optional<Cubic> cubic_of(Expr root, Expr x);

/// offset + scale * reduction(operand), broadcast along the reduced axes.
struct Statistic {
  Expr operand;
  Axes axes;
  double scale;
  double offset;
};
/// `op` is "sum", "mean" or "max". A sum also matches as a scaled mean, and vice versa.
std::optional<Statistic> statistic_of(Expr root, std::string_view op);
/// Whether `root` is just `op` of `operand` along `axes`.
bool is_statistic(Expr root, std::string_view op, Expr operand, const Axes& axes);

/// x, if `root` is x * x or pow(x, 2).
std::optional<Expr> base_of_square(Expr root);
/// The operand of `root` if it is a broadcast, or else `root`.
inline Expr without_broadcast(Expr root) { return root.is("broadcast") ? root[0] : root; }

/// Whether a constant equals `wanted`, to the precision with which it is usually written for
/// `dtype`.
bool is_about(double found, double wanted, DType dtype);

/// For a root of the form cast(op(cast(x, f32)), half): `op` on x itself. The ops in `names`
/// compute a half dtype in f32 and round once, so the result is the same.
Value without_casts(Expr root, std::initializer_list<std::string_view> names);

}  // namespace kbay::detail
