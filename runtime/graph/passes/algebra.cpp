#include "graph/passes/algebra.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/layout.hpp"

namespace kbay::detail {
namespace {

constexpr int kMostDepth = 6;  // keeps matching linear in the size of the graph

void multiply(Product& product, Expr term, bool inverted, int depth) {
  std::vector<Expr>& side = inverted ? product.divisors : product.factors;
  const bool opens = depth == 0 || (depth < kMostDepth && term.uses() == 1);
  if (const std::optional<double> number = term.number()) {
    product.coefficient *= inverted ? 1 / *number : *number;
  } else if (opens && (term.is("mul") || term.is("div"))) {
    multiply(product, term[0], inverted, depth + 1);
    multiply(product, term[1], inverted != term.is("div"), depth + 1);
  } else if (opens && term.is("pow") && term[1].number() == -1) {
    multiply(product, term[0], !inverted, depth + 1);
  } else {
    side.push_back(term);
  }
}

/// Folds the op that produces `form.inner` into the scale and offset, if it is affine with a
/// literal operand.
bool peel(Affine& form) {
  const Expr at = form.inner;
  if (at.is("neg")) {
    form = {at[0], -form.scale, form.offset};
    return true;
  }
  if (!at.is("add") && !at.is("sub") && !at.is("mul") && !at.is("div")) return false;
  const bool is_left = !at[1].number();
  const std::optional<double> number = at[is_left ? 0 : 1].number();
  const Expr other = at[is_left ? 1 : 0];
  if (!number || (is_left && at.is("div")) || other.shape() != at.shape()) return false;
  if (at.is("mul") || at.is("div")) {
    form.scale *= at.is("mul") ? *number : 1 / *number;
  } else {
    form.offset += form.scale * (at.is("sub") && !is_left ? -*number : *number);
    if (at.is("sub") && is_left) form.scale = -form.scale;
  }
  form.inner = other;
  return true;
}

std::optional<Cubic> times(const Cubic& a, const Cubic& b) {
  Cubic product{};
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < b.size(); ++j) {
      if (a[i] * b[j] == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += a[i] * b[j];
    }
  }
  return product;
}

std::optional<Cubic> cubic_within(Expr root, Expr x, int depth) {
  if (root == x) return Cubic{0, 1};
  if (const std::optional<double> number = root.number()) return Cubic{*number};
  const bool is_sum = root.is("add") || root.is("sub");
  if (depth == 0 ||
      !(is_sum || root.is("mul") || root.is("div") || root.is("pow") || root.is("neg")))
    return std::nullopt;
  std::optional<Cubic> a = cubic_within(root[0], x, depth - 1);
  if (!a) return std::nullopt;
  if (root.is("neg")) return times(*a, {-1});
  if (const std::optional<double> number = root[1].number(); root.is("div") || root.is("pow")) {
    if (root.is("div")) return number ? times(*a, {1 / *number}) : std::nullopt;
    const std::optional<Cubic> square = times(*a, *a);
    if (!square || number == 2) return square;
    return number == 3 ? times(*square, *a) : std::nullopt;
  }
  const std::optional<Cubic> b = cubic_within(root[1], x, depth - 1);
  if (!b) return std::nullopt;
  if (!is_sum) return times(*a, *b);
  for (std::size_t i = 0; i < a->size(); ++i) (*a)[i] += root.is("add") ? (*b)[i] : -(*b)[i];
  return a;
}

}  // namespace

Product product_of(Expr root) {
  Product product;
  multiply(product, root, false, 0);
  return product;
}

Affine affine_of(Expr root, bool through_reshapes) {
  Affine form{root};
  for (int depth = 0; depth < kMostDepth && (depth == 0 || form.inner.uses() == 1); ++depth) {
    if (through_reshapes && form.inner.is("reshape")) {
      form.inner = form.inner[0];
    } else if (!peel(form)) {
      break;
    }
  }
  return form;
}

std::optional<Cubic> cubic_of(Expr root, Expr x) { return cubic_within(root, x, kMostDepth); }

std::optional<Statistic> statistic_of(Expr root, std::string_view op) {
  root = without_broadcast(root);
  auto [inner, scale, offset] = affine_of(root, true);
  if (op == "max" ? !inner.is(op) : !inner.is("sum") && !inner.is("mean")) return std::nullopt;
  const auto axes = inner.attribute<Axes>("axes");
  Shape kept = inner[0].shape();
  double terms = 1;
  for (const std::int64_t axis : axes) terms *= static_cast<double>(std::exchange(kept[axis], 1));
  Shape given = root.shape();
  if (given.size() < kept.size()) given.insert(given.begin(), kept.size() - given.size(), 1);
  if (given != kept || axes.empty() || terms == 0) return std::nullopt;
  if (!inner.is(op)) scale *= op == "mean" ? terms : 1 / terms;
  return Statistic{inner[0], axes, scale, offset};
}

bool is_statistic(Expr root, std::string_view op, Expr operand, const Axes& axes) {
  const std::optional<Statistic> found = statistic_of(root, op);
  return found && found->operand == operand && found->axes == axes && found->offset == 0 &&
         is_about(found->scale, 1, compute_type(root.dtype()));
}

std::optional<Expr> base_of_square(Expr root) {
  const bool is_square =
      (root.is("mul") && root[0] == root[1]) || (root.is("pow") && root[1].number() == 2);
  return is_square ? std::optional(root[0]) : std::nullopt;
}

bool is_about(double found, double wanted, DType dtype) {
  // f32 constants are usually written with six digits, which is well within the error bound of any
  // elementary function.
  const double tolerance = dtype == DType::f32 ? 1e-6 : 2 * traits_of(dtype).roundoff;
  return std::abs(found - wanted) <= tolerance * std::abs(wanted);
}

Value without_casts(Expr root, std::initializer_list<std::string_view> names) {
  if (!root.is("cast") || !is_half(root.dtype()) || root[0].dtype() != DType::f32) return {};
  const Expr wide = root[0];
  if (std::ranges::none_of(names, [&](std::string_view op) { return wide.is_single_use(op); }) ||
      !wide[0].is("cast") || wide[0][0].dtype() != root.dtype())
    return {};
  const Node node = *wide.producer();
  std::vector<Value> operands{wide[0][0].value()};
  while (operands.size() < node.inputs.size()) operands.push_back(wide[operands.size()].value());
  return apply_one(node.op->name, operands, node.attributes);
}

}  // namespace kbay::detail
