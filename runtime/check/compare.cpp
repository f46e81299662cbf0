#include "check/compare.hpp"

#include "base/dtype.hpp"
#include "base/layout.hpp"

namespace kbay::detail {
namespace {

// Data counts as ordinary (well-conditioned) if its error bounds are within this factor of the L2
// limit. Beyond that, cancellation is so severe that no engine could meet the limit.
constexpr double kOrdinary = 10;
// So that an all-zero result, whose bounds are a few underflow errors, still counts as checked.
constexpr double kUnderflowsAllowed = 1024;

double l2_limit(DType dtype) {
  if (dtype == DType::f16) return 1e-3;
  if (dtype == DType::bf16) return 8e-3;
  return dtype == DType::f32 ? 1e-5 : 1e-13;
}

/// A sum of squares that cannot overflow for finite doubles.
class Norm {
 public:
  void add(double value) { squares_ += static_cast<long double>(value) * value; }
  [[nodiscard]] double over(const Norm& other) const {
    return squares_ == 0 ? 0 : static_cast<double>(std::sqrt(squares_ / other.squares_));
  }

 private:
  long double squares_ = 0;
};

template <class T>
double error_of(T actual, T expected) {
  if (actual == expected) return 0;
  if constexpr (std::is_integral_v<T>) {
    return std::max(1.0, std::abs(static_cast<double>(actual) - static_cast<double>(expected)));
  } else {
    if (std::isnan(actual) && std::isnan(expected)) return 0;
    return std::isfinite(actual) && std::isfinite(expected) ? std::abs(actual - expected)
                                                            : kInfinity;
  }
}

template <class T>
Comparison compare_as(const Tensor& actual_tensor, const Expected& expected, bool one_op,
                      const Placing& place) {
  const Tensor actual_host = actual_tensor.to_host(dtype_of<T>());
  const Tensor exact_host = expected.values.dtype() == dtype_of<T>()
                                ? expected.values
                                : expected.values.to_host(dtype_of<T>());
  const auto* actual = static_cast<const T*>(actual_host.data());
  const auto* exact = static_cast<const T*>(exact_host.data());
  const auto* bounds = expected.bound ? static_cast<const double*>(expected.bound.data()) : nullptr;
  const double underflow = underflow_error(expected.dtype);

  Norm size;
  Norm errors;
  Norm errors_above_underflow;
  Norm allowed;
  std::int64_t wrong = 0;
  std::int64_t worst = 0;
  double worst_excess = -1;
  std::int64_t furthest = 0;
  double most_error = 0;
  bool specials_differ = false;
  const std::int64_t count = actual_host.size();
  double useless = kUnderflowsAllowed * underflow;  // a larger bound lets any value pass
  for (std::int64_t i = 0; i < count; ++i) {
    const double magnitude = std::abs(static_cast<double>(exact[i]));
    if (magnitude > useless && magnitude < kInfinity) useless = magnitude;
  }
  std::int64_t unjudged = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const double error = error_of(actual[i], exact[i]);
    const double bound = bounds == nullptr ? 0 : bounds[i];
    unjudged += bound > useless ? 1 : 0;
    if (!(error <= bound)) {
      ++wrong;
      if (error - bound > worst_excess) worst = i;
      worst_excess = std::max(worst_excess, error - bound);
    }
    specials_differ = specials_differ || !std::isfinite(error);
    if (!std::isfinite(error) || !std::isfinite(static_cast<double>(exact[i]))) continue;
    size.add(static_cast<double>(exact[i]));
    errors.add(error);
    if (error > most_error) furthest = i;
    most_error = std::max(most_error, error);
    errors_above_underflow.add(std::max(0.0, error - underflow));
    allowed.add(bound);
  }

  // An end-to-end comparison has no bounds, so only an infinite error can reveal a stray NaN.
  Comparison result{.relative_error = specials_differ && (bounds == nullptr || wrong > 0)
                                          ? kInfinity
                                          : errors.over(size),
                    .unjudged = unjudged};
  const double limit = l2_limit(expected.tf32 ? DType::f16 : expected.dtype);
  if (wrong > 0) {
    result.worst = place(position_of(worst, actual_host.shape()));
    result.reason = cat(wrong, " of ", count, " elements are wrong; at ", result.worst,
                        " the value is ", actual[worst], " and should be ", exact[worst],
                        " within ", bounds == nullptr ? 0.0 : bounds[worst]);
  } else if (one_op && is_float(expected.dtype) &&
             allowed.over(size) <= kOrdinary * limit * expected.worst_case_factor &&
             errors_above_underflow.over(size) > limit) {
    result.worst = place(position_of(furthest, actual_host.shape()));
    result.reason = cat("the relative L2 error is ", result.relative_error, ", and the limit for ",
                        expected.dtype, " is ", limit);
  }
  result.passed = result.reason.empty();
  return result;
}

}  // namespace

Comparison compare(const Tensor& actual, const Expected& expected, bool one_op,
                   const Placing& place) {
  return is_float(expected.dtype) ? compare_as<double>(actual, expected, one_op, place)
                                  : compare_as<std::int64_t>(actual, expected, one_op, place);
}

}  // namespace kbay::detail
