// match_activations: SiLU and both GELUs, written out as x times a gate.
#include <kbay/ops.hpp>
#include <numbers>

#include "base/dtype.hpp"
#include "graph/passes/algebra.hpp"

namespace kbay::detail {
namespace {

/// x * (offset + scale * function(argument)), or x divided by that.
struct Spelling {
  std::string_view activation;
  std::string_view function;
  bool divides;
  double offset;
  double scale;
  Cubic argument;
};

constexpr double kLinear = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kCubic = kLinear * 0.044715;
constexpr Spelling kSpellings[] = {
    {"silu", "sigmoid", false, 0, 1, {0, 1, 0, 0}},
    {"silu", "exp", true, 1, 1, {0, -1, 0, 0}},
    {"gelu", "erf", false, 0.5, 0.5, {0, 1 / std::numbers::sqrt2, 0, 0}},
    {"gelu_tanh", "tanh", false, 0.5, 0.5, {0, kLinear, 0, kCubic}},
    {"gelu_tanh", "sigmoid", false, 0, 1, {0, 2 * kLinear, 0, 2 * kCubic}},
    {"gelu_tanh", "exp", true, 1, 1, {0, -2 * kLinear, 0, -2 * kCubic}},
};

std::string_view activation_of(Expr x, Expr gate, bool divides, double coefficient) {
  if (gate.uses() != 1) return {};
  const Affine form = affine_of(gate);
  const double factor = divides ? 1 / coefficient : coefficient;
  const auto is_near = [&](double found, double wanted) {
    return is_about(found, wanted, x.dtype());
  };
  for (const Spelling& spelling : kSpellings) {
    if (spelling.divides != divides || !form.inner.is_single_use(spelling.function) ||
        factor * form.offset != spelling.offset || factor * form.scale != spelling.scale)
      continue;
    const std::optional<Cubic> argument = cubic_of(form.inner[0], x);
    if (argument && std::ranges::equal(*argument, spelling.argument, is_near))
      return spelling.activation;
  }
  return {};
}

}  // namespace

int match_activations(Rewriter& rewriter) {
  return rewriter.sweep([&](Expr root) -> Value {
    if ((!root.is("mul") && !root.is("div")) || !is_float(root.dtype())) return {};
    auto [coefficient, terms, divisors] = product_of(root);
    const bool divides = !divisors.empty();
    terms.insert(terms.end(), divisors.begin(), divisors.end());
    if (terms.size() != 2 || divisors.size() > 1) return {};
    for (std::size_t x = 0; x < (divides ? 1 : 2); ++x) {
      const std::string_view op = activation_of(terms[x], terms[1 - x], divides, coefficient);
      // At -inf the GELU op gives 0, but the written-out formula gives NaN.
      if (op == "silu" || (!op.empty() && !rewriter.exact_specials))
        return apply_one(op, {terms[x].value()});
    }
    return {};
  });
}

}  // namespace kbay::detail
