#include "graph/folding.hpp"

#include <cmath>

#include "base/access.hpp"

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

std::optional<double> fold_reals(std::string_view op, double a, double b) {
  if (op == "add") return a + b;
  if (op == "sub") return a - b;
  if (op == "mul") return a * b;
  if (op == "div") return a / b;
  if (op == "pow") return std::pow(a, b);
  if (op == "maximum") return a > b || std::isnan(a) ? a : b;
  if (op == "minimum") return a < b || std::isnan(a) ? a : b;
  if (op == "neg") return -a;
  if (op == "abs") return std::abs(a);
  if (op == "sqrt") return std::sqrt(a);
  if (op == "rsqrt") return 1 / std::sqrt(a);
  if (op == "exp") return std::exp(a);
  if (op == "log") return std::log(a);
  if (op == "tanh") return std::tanh(a);
  if (op == "erf") return std::erf(a);
  return std::nullopt;
}

}  // namespace

std::optional<Value> fold(std::string_view op, const std::vector<Value>& operands) {
  if (operands.empty()) return std::nullopt;
  const Number* a = Access::number(operands.front());
  const Number* b = Access::number(operands.back());
  if (a == nullptr || b == nullptr || std::holds_alternative<bool>(*a) ||
      std::holds_alternative<bool>(*b))
    return std::nullopt;
  const auto* i = std::get_if<std::int64_t>(a);
  const auto* j = std::get_if<std::int64_t>(b);
  if (i != nullptr && j != nullptr) {
    if (const std::optional<std::int64_t> whole = fold_integers(op, *i, *j)) return *whole;
  }
  const auto real = [](const Number& number) {
    return std::visit([](auto plain) { return static_cast<double>(plain); }, number);
  };
  if (const std::optional<double> result = fold_reals(op, real(*a), real(*b))) return *result;
  return std::nullopt;
}

}  // namespace kbay::detail
