// match_norms: layer norm and RMS norm over the last axes, written out with mean and a square root.
#include <kbay/ops.hpp>

#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"
#include "graph/passes/algebra.hpp"

namespace kbay::detail {
namespace {

/// Finds a factor 1 / sqrt(r) in the product, removes it, and returns r.
std::optional<Expr> take_radicand(Product& product) {
  const auto is_power = [](Expr term, std::string_view op, double exponent) {
    term = without_broadcast(term);
    return term.is_single_use(op) || (term.is_single_use("pow") && term[1].number() == exponent);
  };
  if (product.divisors.size() == 1 && is_power(product.divisors[0], "sqrt", 0.5))
    return without_broadcast(product.divisors[0])[0];
  const auto factor = std::ranges::find_if(
      product.factors, [&](Expr term) { return is_power(term, "rsqrt", -0.5); });
  if (!product.divisors.empty() || factor == product.factors.end()) return std::nullopt;
  const Expr radicand = without_broadcast(*factor)[0];
  product.factors.erase(factor);
  return radicand;
}

struct Norm {
  std::string_view op;
  Expr x;
  Axes axes;
  double eps;
};

bool is_centred(Expr rows, const Axes& axes) {
  return rows.is("sub") && is_statistic(rows[1], "mean", rows[0], axes);
}

/// `rows` / sqrt(`radicand`), where that is mean(rows * rows) + eps.
std::optional<Norm> from_mean_square(Expr rows, Expr radicand) {
  const std::optional<Statistic> found = statistic_of(radicand, "mean");
  if (!found || base_of_square(found->operand) != rows ||
      !is_about(found->scale, 1, compute_type(rows.dtype())))
    return std::nullopt;
  if (is_centred(rows, found->axes)) return Norm{"layer_norm", rows[0], found->axes, found->offset};
  return Norm{"rms_norm", rows, found->axes, found->offset};
}

/// The same, where the variance is mean(x * x) - mean(x)^2.
std::optional<Norm> from_two_moments(Expr rows, Expr radicand) {
  auto [variance, scale, eps] = affine_of(radicand);
  if (variance.is("relu") || (variance.is("maximum") && variance[1].number() == 0))
    variance = variance[0];
  if (scale != 1 || !variance.is("sub")) return std::nullopt;
  const std::optional<Statistic> second = statistic_of(variance[0], "mean");
  if (!second || !is_centred(rows, second->axes) || base_of_square(second->operand) != rows[0] ||
      !is_statistic(variance[0], "mean", second->operand, second->axes) ||
      base_of_square(variance[1]) != rows[1])
    return std::nullopt;
  return Norm{"layer_norm", rows[0], second->axes, eps};
}

/// Whether `list` has one value for each element of a row of `span`.
bool spans(Expr list, const Shape& span) {
  const Shape shape = list.shape();
  return shape.size() >= span.size() && element_count(shape) == element_count(span) &&
         std::equal(span.rbegin(), span.rend(), shape.rbegin());
}

Value as_norm(Expr root) {
  Product product = product_of(root);
  const std::optional<Expr> radicand = take_radicand(product);
  const std::vector<Expr>& factors = product.factors;
  if (!radicand || product.coefficient != 1 || factors.size() > 2) return {};
  for (std::size_t i = 0; i < factors.size(); ++i) {
    std::optional<Norm> norm = from_mean_square(factors[i], *radicand);
    if (!norm) norm = from_two_moments(factors[i], *radicand);
    if (!norm || !(norm->eps >= 0 && std::isfinite(norm->eps))) continue;
    const Shape shape = norm->x.shape();
    const Shape span(shape.begin() + norm->axes[0], shape.end());
    if (span.size() != norm->axes.size() || (factors.size() == 2 && !spans(factors[1 - i], span)))
      return {};
    const Value x = norm->x.value();
    const Value scale = factors.size() == 2 ? reshape(factors[1 - i].value(), span)
                                            : ones(x.graph(), span, x.dtype());
    return apply_one(norm->op, {x, scale}, {{"eps", norm->eps}});
  }
  return {};
}

/// Folds a multiplication by a vector into a norm's scale, or an addition of one into its bias.
Value with_operand(Expr root) {
  for (const std::size_t side : {0, 1}) {
    const Expr norm = root[side];
    const Expr list = root[1 - side];
    const bool takes_bias = norm.is_single_use("layer_norm") && !norm.attribute<bool>("bias");
    const bool takes_scale =
        (takes_bias || norm.is_single_use("rms_norm")) && norm[1].number() == 1;
    if (!(root.is("add") ? takes_bias : takes_scale) || !spans(list, norm[1].shape())) continue;
    const Value operand = reshape(list.value(), norm[1].shape());
    const auto eps = norm.attribute<double>("eps");
    if (root.is("add")) return layer_norm(norm[0].value(), norm[1].value(), operand, eps);
    return apply_one(norm.producer()->op->name, {norm[0].value(), operand}, {{"eps", eps}});
  }
  return {};
}

}  // namespace

int match_norms(Rewriter& rewriter) {
  const int count = rewriter.sweep([](Expr root) -> Value {
    if (!is_float(root.dtype())) return {};
    if (root.is("mul") || root.is("div")) {
      if (Value norm = as_norm(root); is_tensor(norm)) return norm;
    }
    return root.is("mul") || root.is("add") ? with_operand(root) : Value();
  });
  // This needs a separate sweep, or a scale could be moved in front of an explicit cast.
  return count +
         rewriter.sweep([](Expr root) { return without_casts(root, {"layer_norm", "rms_norm"}); });
}

}  // namespace kbay::detail
