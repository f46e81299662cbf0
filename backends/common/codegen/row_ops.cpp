#include "row_ops.hpp"

#include <fmt/format.h>

#include <bit>

#include "formulas.hpp"

namespace kbay::codegen {
namespace {

/// `format` has a {n} for each of `inputs`.
template <class... Inputs>
int typed(RowProgram& program, kbay_dtype dtype, const char* format, Inputs... inputs) {
  return program.compute(dtype, fmt::format(fmt::runtime(format), RowProgram::name(inputs)...),
                         {inputs...});
}

template <class... Inputs>
int real(RowProgram& program, const char* format, Inputs... inputs) {
  return typed(program, program.real(), format, inputs...);
}

int sum_of(RowProgram& program, int x) { return add_reduction(program, "sum", program.real(), x); }

int counted(RowProgram& program, int id, std::int64_t ignore_index) {
  return typed(program, KBAY_BOOL, "is_counted({0}, {1}, a.length, fault)", id,
               program.literal(KBAY_I64, ignore_index));
}

struct Standardized {
  int unit;  ///< (x - mean) / deviation
  int inverse_deviation;
};

Standardized standardize(RowProgram& program, const Norm& norm) {
  const kbay_dtype dtype = program.real();
  const int eps = program.literal(dtype, bits_of(norm.eps, dtype));
  const int largest =
      program.reduce(dtype, real(program, "fabs({0})", norm.x), "0", "fmax({0}, {1})");
  const int prescale = real(program, "prescale_for({0}, {1})", largest, eps);
  // A large mean has a large rounding error, so the mean of what is left is subtracted as well.
  const int rough =
      norm.centres ? add_reduction(program, "mean", dtype, norm.x) : real(program, "0");
  const int centred = real(program, "{0} * {2} - {1} * {2}", norm.x, rough, prescale);
  const int rest = norm.centres ? real(program, "{0} / a.length", sum_of(program, centred)) : rough;
  const int squares = sum_of(program, real(program, "{0} * {0}", centred));
  const int variance = real(program, "{0} / a.length - {1} * {1}", squares, rest);
  // A constant row has variance 0, and its eps is not prescaled because that could underflow.
  const int factor =
      real(program, "1 / sqrt({0} <= 0 ? {1} : {0} + {1} * {2} * {2})", variance, eps, prescale);
  return {real(program, "({0} - {1}) * {2}", centred, rest, factor),
          real(program, "{0} <= 0 ? {1} : {1} * {2}", variance, factor, prescale)};
}

}  // namespace

int add_reduction(RowProgram& program, std::string_view op, kbay_dtype dtype, int x) {
  if (op == "mean") {
    // The terms are scaled down by a power of two, which is exact, so that the sum cannot overflow.
    const kbay_dtype wide = compute_dtype_of(dtype);
    const auto length = static_cast<std::uint64_t>(program.length());
    const int scale =
        program.literal(wide, bits_of(1 / static_cast<double>(std::bit_ceil(length)), wide));
    const int total =
        add_reduction(program, "sum", wide, typed(program, wide, "{0} * {1}", x, scale));
    return typed(program, wide, "{0} / ({1} * a.length)", total, scale);
  }
  if (op == "sum") return program.reduce(dtype, x, "0", formula("add", dtype, {"{0}", "{1}"}));
  const bool lowers = op == "min" || op == "all";
  return program.reduce(dtype, x, extreme(dtype, lowers),
                        formula(lowers ? "minimum" : "maximum", dtype, {"{0}", "{1}"}));
}

int add_softmax(RowProgram& program, int x, bool is_log) {
  const int statistics = program.softmax_statistics(x);
  const int shifted = real(program, "{0} - {1}.largest", x, statistics);
  return is_log ? real(program, "{0} - {1}", shifted, real(program, "log({0}.total)", statistics))
                : real(program, "exp_of_difference({0}) * {1}", shifted,
                       real(program, "1 / {0}.total", statistics));
}

int add_cross_entropy(RowProgram& program, int x, int id, std::int64_t ignore_index) {
  const int statistics = program.softmax_statistics(x);
  const int own =
      sum_of(program, real(program, "{0} == (Index){1} ? {2} : 0", program.column(), id, x));
  return real(program, "{0} ? log({1}.total) - ({2} - {1}.largest) : 0",
              counted(program, id, ignore_index), statistics, own);
}

int add_cross_entropy_grad(RowProgram& program, int dy, int x, int id, std::int64_t ignore_index) {
  const int counts = counted(program, id, ignore_index);
  const int probability = add_softmax(program, x, false);
  return real(program, "{0} ? ({1} - ({2} == (Index){3} ? 1 : 0)) * {4} : 0", counts, probability,
              program.column(), id, dy);
}

int add_norm(RowProgram& program, const Norm& norm, std::optional<int> bias) {
  const int scaled = real(program, "{0} * {1}", standardize(program, norm).unit, norm.scale);
  return bias ? real(program, "{0} + {1}", scaled, *bias) : scaled;
}

std::pair<int, int> add_norm_grad(RowProgram& program, const Norm& norm, int dy) {
  const auto [unit, inverse_deviation] = standardize(program, norm);
  const auto mean_of = [&](int x) { return real(program, "{0} / a.length", sum_of(program, x)); };
  const int scaled = real(program, "{0} * {1}", dy, norm.scale);
  const int along_ones = norm.centres ? mean_of(scaled) : real(program, "0");
  const int along_unit = mean_of(real(program, "{0} * {1}", scaled, unit));
  const int dx = real(program, "({0} - {1} - {2} * {3}) * {4}", scaled, along_ones, unit,
                      along_unit, inverse_deviation);
  return {dx, real(program, "{0} * {1}", dy, unit)};
}

}  // namespace kbay::codegen
