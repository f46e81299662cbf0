#include "graph/folding.hpp"

#include <algorithm>
#include <cmath>

#include "base/access.hpp"
#include "graph/ops/pointwise_table.hpp"
#include "graph/promotion.hpp"

namespace kbay::detail {
namespace {

std::optional<std::int64_t> fold_integers(std::string_view op, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  bool exact = false;
  if (op == "add") exact = !__builtin_add_overflow(a, b, &result);
  if (op == "sub") exact = !__builtin_sub_overflow(a, b, &result);
  if (op == "mul") exact = !__builtin_mul_overflow(a, b, &result);
  if (op == "neg" || (op == "abs" && a < 0))
    exact = !__builtin_sub_overflow(std::int64_t{0}, a, &result);
  if (op == "abs" && a >= 0) return a;
  if (op == "maximum") return std::max(a, b);
  if (op == "minimum") return std::min(a, b);
  if (op == "pow" && b >= 0) {
    if (a >= -1 && a <= 1 && b > 2) b = 2 - b % 2;  // any other base overflows within 64 steps
    exact = true;
    for (result = 1; exact && b > 0; --b) exact = !__builtin_mul_overflow(result, a, &result);
  }
  return exact ? std::optional(result) : std::nullopt;
}

/// Python's // and %, for a divisor that is not 0.
std::optional<std::int64_t> fold_division(std::string_view op, std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) return std::nullopt;
  const bool borrows = a % b != 0 && (a % b < 0) != (b < 0);
  if (op == "floor_divide") return a / b - (borrows ? 1 : 0);
  if (op == "remainder") return a % b + (borrows ? b : 0);
  return std::nullopt;
}

constexpr bool is_arithmetic(DTypeRule rule) {
  using enum DTypeRule;
  return rule == any || rule == numbers || rule == power || rule == real || rule == wide_real ||
         rule == choice;
}

std::optional<double> fold_reals(std::string_view op, double first, double second, double third) {
  using std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::ceil,
      std::cos, std::cosh, std::erf, std::exp, std::expm1, std::fabs, std::floor, std::fmod,
      std::log, std::log1p, std::pow, std::rint, std::sin, std::sinh, std::sqrt, std::tan,
      std::tanh, std::trunc, std::isfinite, std::isinf;
  [[maybe_unused]] static constexpr double none = 0;  // NOLINT(readability-identifier-naming)
#define TYPED(function) function
#define KBAY_POINTWISE(name, operands, rule, rounding, cost, domain, derivatives, parts, real, \
                       ...)                                                                    \
  if (op == #name)                                                                             \
    return []<class T>([[maybe_unused]] T a, [[maybe_unused]] T b,                             \
                       [[maybe_unused]] T c) -> std::optional<T> {                             \
      if constexpr (is_arithmetic(DTypeRule::rule) && (cost) > 0) return (real);               \
      return std::nullopt;                                                                     \
    }(first, second, third);
#include "graph/ops/pointwise_table.inc"
#undef KBAY_POINTWISE
#undef TYPED
  return std::nullopt;
}

}  // namespace

std::optional<Value> fold(std::string_view op, const std::vector<Value>& operands) {
  const auto is_plain = [](const Value& operand) {
    return Access::number(operand) != nullptr && operand.dtype() != DType::boolean;
  };
  if (operands.empty() || !std::ranges::all_of(operands, is_plain)) return std::nullopt;
  if (common_type(operands) == DType::i64) {
    const auto a = std::get<std::int64_t>(*Access::number(operands.front()));
    const auto b = std::get<std::int64_t>(*Access::number(operands.back()));
    if (const std::optional<std::int64_t> whole = fold_integers(op, a, b)) return *whole;
    if (const std::optional<std::int64_t> whole = fold_division(op, a, b)) return *whole;
    // Only an overflow, or a real function, turns integers into a double.
    const PointwiseRow* const row = find_pointwise_row(op);
    const bool may_overflow = op == "sub" || op == "neg" || op == "abs";
    if (row == nullptr || row->rule == DTypeRule::choice ||
        (row->rule == DTypeRule::numbers && !may_overflow))
      return std::nullopt;
  }
  const auto real = [&](std::size_t i) {
    return std::visit([](auto plain) { return static_cast<double>(plain); },
                      *Access::number(operands[i]));
  };
  if (const std::optional<double> result =
          fold_reals(op, real(0), real(operands.size() / 2), real(operands.size() - 1)))
    return *result;
  return std::nullopt;
}

}  // namespace kbay::detail
