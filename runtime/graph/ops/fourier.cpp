// The DFT as matmuls: directly for a short or prime length, and else by Cooley-Tukey's split.
#include <kbay/nn.hpp>
#include <numbers>
#include <numeric>

#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"

namespace kbay {

using namespace detail;

namespace {

struct Complex {
  Value real;
  std::optional<Value> imaginary;

  template <class Function>
  [[nodiscard]] Complex each(Function function) const {
    return {function(real), imaginary ? std::optional(function(*imaginary)) : std::nullopt};
  }
  template <class Multiply>
  [[nodiscard]] Complex times(const Complex& factor, Multiply multiply) const {
    const Value& sine = factor.imaginary.value();
    if (!imaginary) return {multiply(real, factor.real), multiply(real, sine)};
    return {multiply(real, factor.real) - multiply(*imaginary, sine),
            multiply(real, sine) + multiply(*imaginary, factor.real)};
  }
};

/// exp(sign * 2 pi i * row * column / period). The angle is reduced as an integer, so that the
/// results on the axes are exactly 0 and 1.
Complex roots_of_unity(const Value& like, std::int64_t rows, std::int64_t columns,
                       std::int64_t period, double sign) {
  // In these units a right angle is `period`.
  const auto sine = [&](const Value& angle) {
    const Value folded = abs(remainder(angle - period, 4 * period) - 2 * period) - period;
    return sin(cast(folded, like.dtype()) * (std::numbers::pi / 2 / static_cast<double>(period)));
  };
  const Value angles = 4 * unsqueeze(iota(like, rows), 1) * iota(like, columns);
  return {sine(angles + period), sign * sine(angles)};
}

/// Transforms the rows of a matrix.
Complex transformed(const Complex& x, double sign) {
  constexpr std::int64_t kLongestDirect = 64;
  constexpr std::int64_t kLargestPrime = 8192;
  const std::int64_t rows = x.real.shape()[0];
  const std::int64_t size = x.real.shape()[1];
  auto outer = static_cast<std::int64_t>(std::sqrt(static_cast<double>(size)));
  while (size % outer != 0) --outer;
  if (outer == 1 && size > kLargestPrime)
    fail(ErrorCode::limit, "dft: the length has the prime factor ", size,
         ", which is past the limit of 8,192");
  if (size <= kLongestDirect || outer == 1)
    return x.times(roots_of_unity(x.real, size, size, size, sign), matmul);
  const std::int64_t inner = size / outer;
  const auto turned = [&](const Complex& matrices, std::int64_t a, std::int64_t b,
                          const Shape& to) {
    return matrices.each(
        [&](const Value& part) { return reshape(transpose(reshape(part, {rows, a, b})), to); });
  };
  const Complex twiddled =
      transformed(turned(x, outer, inner, {rows * inner, outer}), sign)
          .each([&](const Value& part) { return reshape(part, {rows, inner, outer}); })
          .times(roots_of_unity(x.real, inner, outer, size, sign), std::multiplies());
  return turned(transformed(turned(twiddled, inner, outer, {rows * outer, inner}), sign), outer,
                inner, {rows, size});
}

Value cut_or_padded(const Value& rows, std::int64_t size) {
  const std::int64_t missing = size - rows.shape()[1];
  return missing > 0 ? pad(rows, {0, 0}, {0, missing}) : slice(rows, 1, 0, size);
}

}  // namespace

Value dft(const Value& x, const DftOptions& options) {
  Shape shape = x.shape();
  const std::int64_t rank = std::ssize(shape);
  const std::int64_t axis = options.axis < 0 ? options.axis + rank : options.axis;
  const bool gives_reals = options.inverse && options.onesided;
  if (!is_float(x.dtype()) || axis < 0 || axis >= rank - 1 || shape.back() < 1 ||
      shape.back() > (options.onesided && !options.inverse ? 1 : 2))
    refuse(
        "dft: cannot transform axis ", options.axis, " of ", TensorSpec{x.dtype(), shape},
        ": it needs floats with 1 or 2 parts on the last axis, and only 1 for a one-sided result");
  const std::int64_t size = options.size.value_or(gives_reals ? 2 * shape[axis] - 2 : shape[axis]);
  if (size < 1 || size > 1 << 27) refuse("dft: the length ", size, " is not from 1 to 2^27");

  Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis], order[rank - 2]);
  std::swap(shape[axis], shape[rank - 2]);
  const std::int64_t rows = element_count({shape.begin(), shape.end() - 2});
  const std::int64_t bins = size / 2 + 1;
  const auto part = [&](std::int64_t which) {
    const Value all =
        reshape(slice(permute(widened(x), order), -1, which, which + 1), {rows, shape[rank - 2]});
    if (!gives_reals) return cut_or_padded(all, size);
    // The bins past the middle are the conjugates of those before it.
    const Value half = cut_or_padded(all, bins);
    const Value mirrored = flip(slice(half, 1, 1, size - bins + 1), {1});
    return concat(half, which == 0 ? mirrored : -mirrored, 1);
  };
  const Complex result =
      transformed({part(0), shape.back() == 2 ? std::optional(part(1)) : std::nullopt},
                  options.inverse ? 1 : -1)
          .each([&](const Value& y) {
            return unsqueeze(
                options.inverse ? y / size : slice(y, 1, 0, options.onesided ? bins : size), 2);
          });
  const Value y = gives_reals ? result.real : concat(result.real, result.imaginary.value(), 2);
  shape[rank - 2] = y.shape()[1];
  shape.back() = y.shape()[2];
  return cast(permute(reshape(y, shape), order), x.dtype());
}

Value stft(const Value& x, std::int64_t n_fft, std::int64_t hop_length,
           const std::optional<Value>& window, bool onesided) {
  if (x.shape().size() != 3 || (window && window->shape() != Shape{n_fft}))
    refuse("stft: needs [B, samples, 1 or 2], and a window of ", n_fft, ", and got ", x.shape(),
           window ? cat(" and ", window->shape()) : "");
  const Value frames = transpose(unfold(widened(x), 1, n_fft, hop_length));
  return cast(dft(window ? frames * unsqueeze(*window, 1) : frames, {.onesided = onesided}),
              x.dtype());
}

std::vector<OpDef> detail::fourier_ops() {
  using enum AttributeKind;
  return {shorthand("dft", 1,
                    {{"axis", integer, std::int64_t{-2}},
                     {"size", integer, false},
                     {"inverse", boolean, false},
                     {"onesided", boolean, false}},
                    [](const Call& call) {
                      const Attributes& given = call.attributes;
                      const auto* const size = std::get_if<std::int64_t>(given.find("size"));
                      return Values{dft(call.inputs[0],
                                        {given.get<std::int64_t>("axis"),
                                         size != nullptr ? std::optional(*size) : std::nullopt,
                                         given.get<bool>("inverse"), given.get<bool>("onesided")})};
                    }),
          shorthand("stft", 1,
                    {{"n_fft", integer},
                     {"hop_length", integer},
                     {"window", tensor, false},
                     {"onesided", boolean, true}},
                    [](const Call& call) {
                      const Attributes& given = call.attributes;
                      return Values{stft(call.inputs[0], given.get<std::int64_t>("n_fft"),
                                         given.get<std::int64_t>("hop_length"),
                                         call.operand("window"), given.get<bool>("onesided"))};
                    })};
}

}  // namespace kbay
