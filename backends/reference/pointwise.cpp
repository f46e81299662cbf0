#include <cmath>
#include <numbers>
#include <ops/random.hpp>

#include "arrays.hpp"

namespace kbay::reference {
namespace {

template <class T>
using Formula = T (*)(T a, T b, T c);
template <class T>
using Formulas = std::map<std::string_view, Formula<T>>;

double gelu(double x, double, double) {
  return std::isinf(x) ? std::max(x, 0.0) : x * 0.5 * std::erfc(-x / std::numbers::sqrt2);
}

// 0.5 (1 + tanh u) is computed as 1 / (1 + exp(-2u)), which avoids cancellation.
double gelu_tanh(double x, double, double) {
  const double u = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  return std::isinf(x) ? std::max(x, 0.0) : x / (1 + std::exp(-2 * u));
}

double gelu_grad(double dy, double x, double) {
  if (std::isinf(x)) return dy * (x > 0 ? 1 : 0);
  const double density = std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi);
  return dy * (0.5 * std::erfc(-x / std::numbers::sqrt2) + x * density);
}

double gelu_tanh_grad(double dy, double x, double) {
  if (std::abs(x) > 100) return dy * (x > 0 ? 1 : 0);
  const double u = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  const double du = std::sqrt(2 / std::numbers::pi) * (1 + 3 * 0.044715 * x * x);
  return dy * (1 / (1 + std::exp(-2 * u)) + 0.5 * x * du / std::pow(std::cosh(u), 2));
}

std::int64_t wrapped(std::uint64_t value) { return static_cast<std::int64_t>(value); }
std::uint64_t bits(std::int64_t value) { return static_cast<std::uint64_t>(value); }

std::int64_t integer_power(std::int64_t base, std::int64_t exponent, std::int64_t) {
  if (exponent == 0 || base == 1) return 1;
  if (base == -1) return exponent % 2 == 0 ? 1 : -1;
  if (exponent < 0) return 0;
  const std::uint64_t half = bits(integer_power(base, exponent / 2, 0));
  return wrapped(half * half * (exponent % 2 == 0 ? 1 : bits(base)));
}

template <class T>
Formulas<T> common_formulas() {
  return {
      {"copy", [](T a, T, T) { return a; }},
      {"cast", [](T a, T, T) { return a; }},
      {"relu", [](T a, T, T) { return a < 0 ? 0 : a; }},
      {"maximum", [](T a, T b, T) { return a > b || std::isnan(a) ? a : b; }},
      {"minimum", [](T a, T b, T) { return a < b || std::isnan(a) ? a : b; }},
      {"clamp",
       [](T a, T b, T c) {
         return std::isnan(b) ? b : (std::isnan(c) ? c : std::min(std::max(a, b), c));
       }},
      {"sign", [](T a, T, T) -> T { return int{a > 0} - int{a < 0}; }},
      {"isnan", [](T a, T, T) -> T { return std::isnan(a); }},
      {"isinf", [](T a, T, T) -> T { return std::isinf(a); }},
      {"where", [](T a, T b, T c) { return a != 0 ? b : c; }},
      {"isfinite", [](T a, T, T) -> T { return std::isfinite(a); }},
      {"eq", [](T a, T b, T) -> T { return a == b; }},
      {"ne", [](T a, T b, T) -> T { return a != b; }},
      {"lt", [](T a, T b, T) -> T { return a < b; }},
      {"le", [](T a, T b, T) -> T { return a <= b; }},
      {"gt", [](T a, T b, T) -> T { return a > b; }},
      {"ge", [](T a, T b, T) -> T { return a >= b; }},
  };
}

Formulas<double> real_formulas() {
  using T = double;
  Formulas<T> formulas = common_formulas<T>();
  formulas.insert({
      {"add", [](T a, T b, T) { return a + b; }},
      {"sub", [](T a, T b, T) { return a - b; }},
      {"mul", [](T a, T b, T) { return a * b; }},
      {"div", [](T a, T b, T) { return a / b; }},
      {"pow", [](T a, T b, T) { return std::pow(a, b); }},
      {"neg", [](T a, T, T) { return -a; }},
      {"abs", [](T a, T, T) { return std::abs(a); }},
      {"sqrt", [](T a, T, T) { return std::sqrt(a); }},
      {"rsqrt", [](T a, T, T) { return 1 / std::sqrt(a); }},
      {"exp", [](T a, T, T) { return std::exp(a); }},
      {"log", [](T a, T, T) { return std::log(a); }},
      {"tanh", [](T a, T, T) { return std::tanh(a); }},
      {"erf", [](T a, T, T) { return std::erf(a); }},
      {"expm1", [](T a, T, T) { return std::expm1(a); }},
      {"log1p", [](T a, T, T) { return std::log1p(a); }},
      {"sin", [](T a, T, T) { return std::sin(a); }},
      {"cos", [](T a, T, T) { return std::cos(a); }},
      {"tan", [](T a, T, T) { return std::tan(a); }},
      {"asin", [](T a, T, T) { return std::asin(a); }},
      {"acos", [](T a, T, T) { return std::acos(a); }},
      {"atan", [](T a, T, T) { return std::atan(a); }},
      {"sinh", [](T a, T, T) { return std::sinh(a); }},
      {"cosh", [](T a, T, T) { return std::cosh(a); }},
      {"asinh", [](T a, T, T) { return std::asinh(a); }},
      {"acosh", [](T a, T, T) { return std::acosh(a); }},
      {"atanh", [](T a, T, T) { return std::atanh(a); }},
      {"floor", [](T a, T, T) { return std::floor(a); }},
      {"ceil", [](T a, T, T) { return std::ceil(a); }},
      {"trunc", [](T a, T, T) { return std::trunc(a); }},
      {"round", [](T a, T, T) { return std::nearbyint(a); }},
      {"atan2", [](T a, T b, T) { return std::atan2(a, b); }},
      {"fmod", [](T a, T b, T) { return std::fmod(a, b); }},
      {"sigmoid", [](T a, T, T) { return 1 / (1 + std::exp(-a)); }},
      {"silu", [](T a, T, T) { return a / (1 + std::exp(-a)); }},
      {"gelu", gelu},
      {"gelu_tanh", gelu_tanh},
      {"gelu_grad", gelu_grad},
      {"gelu_tanh_grad", gelu_tanh_grad},
  });
  return formulas;
}

Formulas<std::int64_t> integer_formulas() {
  using T = std::int64_t;
  Formulas<T> formulas = common_formulas<T>();
  formulas.insert({
      {"add", [](T a, T b, T) { return wrapped(bits(a) + bits(b)); }},
      {"sub", [](T a, T b, T) { return wrapped(bits(a) - bits(b)); }},
      {"mul", [](T a, T b, T) { return wrapped(bits(a) * bits(b)); }},
      {"neg", [](T a, T, T) { return wrapped(-bits(a)); }},
      {"abs", [](T a, T, T) { return a < 0 ? wrapped(-bits(a)) : a; }},
      {"pow", integer_power},
      {"fmod", [](T a, T b, T) { return b == 0 || b == -1 ? 0 : a % b; }},
      {"trunc_divide",
       [](T a, T b, T) { return b == -1 ? wrapped(-bits(a)) : (b == 0 ? 0 : a / b); }},
      {"bitwise_and", [](T a, T b, T) { return a & b; }},
      {"bitwise_or", [](T a, T b, T) { return a | b; }},
      {"bitwise_xor", [](T a, T b, T) { return a ^ b; }},
      {"bitwise_left_shift",
       [](T a, T b, T) { return b < 0 || b > 63 ? 0 : wrapped(bits(a) << b); }},
      {"bitwise_right_shift", [](T a, T b, T) { return a >> (b < 0 || b > 63 ? 63 : b); }},
      {"random_bits", [](T a, T b, T) { return sdk::random_bits(a, b); }},
  });
  return formulas;
}

template <class T>
void apply(Formula<T> formula, const Call& call) {
  std::vector<std::vector<T>> in;
  for (const Operand& input : call.inputs) in.push_back(input.read<T>());
  std::vector<T>& a = in.front();
  const std::vector<T>& b = in[in.size() / 2];
  const std::vector<T>& c = in.back();
  for (std::size_t i = 0; i < a.size(); ++i) a[i] = formula(a[i], b[i], c[i]);
  call.outputs[0].write(a);
}

// Never destroyed, because a plan with static storage duration could outlive them.
const auto* const kReal = new Formulas<double>(real_formulas());
const auto* const kInteger = new Formulas<std::int64_t>(integer_formulas());

}  // namespace

bool is_pointwise(std::string_view op) { return kReal->contains(op) || kInteger->contains(op); }

void pointwise(const Call& call) {
  call.is_real() ? apply(kReal->at(call.op), call) : apply(kInteger->at(call.op), call);
}

}  // namespace kbay::reference
