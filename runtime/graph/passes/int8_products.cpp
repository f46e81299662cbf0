// int8_products: a product or a convolution of bytes that were widened, centred or dequantized
// becomes int8_matmul. The zero points and the scales are applied to its result.
#include <kbay/nn.hpp>

#include "base/access.hpp"
#include "base/layout.hpp"
#include "graph/ops/window.hpp"
#include "graph/passes/rewriter.hpp"

namespace kbay::detail {
namespace {

/// So many products of numbers up to 255 fit in i32.
constexpr std::int64_t kLongestExactSum = 1 << 15;

bool is_widened_byte(Expr x) {
  return x.is("cast") && x.dtype() == DType::i32 &&
         (x[0].dtype() == DType::u8 || x[0].dtype() == DType::i8);
}

/// (bytes - zero) * scale.
struct Quantized {
  Value bytes;
  std::optional<Value> zero{};
  std::optional<Value> scale{};

  /// Applies `arrange` to the parameters that are not single numbers.
  template <class Arrange>
  void arrange_parameters(const Arrange& arrange) {
    for (std::optional<Value>* const parameter : {&zero, &scale}) {
      if (!parameter->has_value()) continue;
      const Value given = parameter->value();
      *parameter = element_count(given.shape()) == 1 ? reshape(given, {}) : arrange(given);
    }
  }
};

/// Matches an operand whose parameters are the same along the `summed` axes, which count from the
/// end. It is i32, or f32 with a scale, or f64 without one.
std::optional<Quantized> quantized_operand(Expr x, std::initializer_list<std::size_t> summed) {
  const Shape shape = x.shape();
  const DType dtype = x.dtype();
  const auto parameter = [&](std::string_view op) -> std::optional<Expr> {
    if (!x.is(op)) return std::nullopt;
    const Expr found = x[1];
    const Shape own = found.shape();
    for (const std::size_t axis : summed) {
      if (own.size() >= axis && own[own.size() - axis] != 1) return std::nullopt;
    }
    x = x[0];
    return found;
  };
  const std::optional<Expr> scale = dtype == DType::f32 ? parameter("mul") : std::nullopt;
  if (dtype != DType::i32) {
    if ((!scale && dtype != DType::f64) || !x.is("cast")) return std::nullopt;
    x = x[0];
  }
  std::optional<Expr> zero = parameter("sub");
  if (!is_widened_byte(x) || x.shape() != shape) return std::nullopt;
  if (zero && zero->number() == 0.0) zero.reset();
  // Integers may wrap around, but a sum that stands for floats may not.
  if (dtype != DType::i32 && zero) {
    const double least = x[0].dtype() == DType::u8 ? 0 : -128;
    const double number = zero->number().value_or(least - 1);
    if (is_widened_byte(*zero) ? (*zero)[0].dtype() != x[0].dtype()
                               : number < least || number > least + 255)
      return std::nullopt;
  }
  Quantized result{x[0].value()};
  if (zero) result.zero = zero->value();
  if (scale) result.scale = scale->value();
  return result;
}

/// The same values, with bytes in i8.
Quantized made_signed(Quantized x) {
  if (x.bytes.dtype() == DType::i8) return x;
  x.bytes = cast(cast(x.bytes, DType::i32) - 128, DType::i8);
  x.zero = x.zero ? *x.zero - 128 : literal(Access::graph(x.bytes), std::int64_t{-128}, DType::i32);
  return x;
}

/// Multiplies two i8 matrices, whose parameters can be broadcast to the result.
Value multiplied(const Quantized& a, const Quantized& b) {
  const auto total = [](const Value& bytes, std::int64_t axis) {
    return cast(sum(cast(bytes, DType::i32), {axis}, true), DType::i32);
  };
  // Everything else comes before the product, so that the rest can be its epilogue.
  std::vector<Value> corrections;
  if (a.zero) {
    const Value columns = total(b.bytes, 0);
    corrections.push_back((b.zero ? columns - *b.zero * b.bytes.shape()[0] : columns) * *a.zero);
  }
  if (b.zero) corrections.push_back(total(a.bytes, 1) * *b.zero);
  const Value scale = a.scale && b.scale ? *a.scale * *b.scale : Value();
  Value result = apply_one("int8_matmul", {a.bytes, b.bytes});
  for (const Value& correction : corrections) result = result - correction;
  return a.scale ? cast(result, DType::f32) * scale : result;
}

/// An operand of a matmul as a matrix. K is so many axes from its end.
std::optional<Quantized> factor(Expr x, std::size_t k_axis) {
  const bool is_transposed =
      x.shape().size() == 2 &&
      (x.is("transpose") || (x.is("permute") && x.attribute<Axes>("axes")[0] == 1));
  const std::size_t summed = is_transposed ? 3 - k_axis : k_axis;
  const std::optional<Quantized> found = quantized_operand(is_transposed ? x[0] : x, {summed});
  if (!found) return std::nullopt;
  const auto matrix = [&](Value value) {
    if (is_transposed) value = transpose(value);
    const Shape shape = value.shape();
    return reshape(value, {element_count({shape.begin(), shape.end() - 1}), shape.back()});
  };
  Quantized result = made_signed(*found);
  Shape line = result.bytes.shape();
  line[line.size() - summed] = 1;
  result.arrange_parameters([&](const Value& given) { return matrix(broadcast(given, line)); });
  result.bytes = matrix(result.bytes);
  return result;
}

Value byte_product(Expr root) {
  if (root[1].shape().size() != 2) return {};
  const std::int64_t depth = root[1].shape()[0];
  if (root.dtype() == DType::f32 ? depth > kLongestExactSum || depth == 0
                                 : root.dtype() != DType::i32)
    return {};
  const std::optional<Quantized> a = factor(root[0], 1);
  const std::optional<Quantized> b = a ? factor(root[1], 2) : std::nullopt;
  return a && b ? reshape(multiplied(*a, *b), root.shape()) : Value();
}

/// A convolution whose image may be padded before it.
struct Convolution {
  explicit Convolution(Expr root)
      : image(root[0].is("pad") ? root[0][0] : root[0]),
        filter(root[1].shape()),
        result(root.shape()),
        window({filter[2], filter[3]}, root.producer()->attributes),
        before{0, 0, window.padding[0], window.padding[1]},
        after(before) {
    for (std::size_t axis = 0; root[0].is("pad") && axis < 4; ++axis) {
      before[axis] += root[0].attribute<Shape>("before")[axis];
      after[axis] += root[0].attribute<Shape>("after")[axis];
    }
  }

  /// Pads with the channels last in memory, so that a patch is made of long runs.
  [[nodiscard]] Value patches(Value x, const std::optional<Value>& fill) const {
    const auto last = [](const Shape& s) { return Shape{s[0], s[2], s[3], s[1]}; };
    x = permute(x, {0, 2, 3, 1});
    if (before != Shape(4) || after != Shape(4))
      x = fill ? pad(x, last(before), last(after), "constant", *fill)
               : pad(x, last(before), last(after));
    return permute(window.patches(permute(x, {0, 3, 1, 2})), {0, 2, 3, 4, 5, 1});
  }

  /// One product, with a row for each pixel of the result.
  [[nodiscard]] Value dense(const Quantized& x, const Quantized& w) const {
    const std::int64_t depth = filter[1] * filter[2] * filter[3];
    Quantized a = made_signed(x);
    Quantized b = made_signed(w);
    for (Quantized* const operand : {&a, &b})
      operand->arrange_parameters(
          [&](const Value& given) { return reshape(given, {1, filter[0]}); });
    a.bytes = reshape(patches(a.bytes, a.zero), {result[0] * result[2] * result[3], depth});
    b.bytes = reshape(permute(b.bytes, {2, 3, 1, 0}), {depth, filter[0]});
    return reshape(multiplied(a, b), {result[0], result[2], result[3], result[1]});
  }

  /// A pointwise sum over the taps, in i32.
  [[nodiscard]] Value depthwise(const Quantized& x, const Quantized& w) const {
    const auto centred = [](const Quantized& from) {
      return from.zero ? cast(from.bytes, DType::i32) - *from.zero : cast(from.bytes, DType::i32);
    };
    const Value pixels = patches(centred(x), {});
    const Value weights = permute(centred(w), {1, 2, 3, 0});
    Value total;
    for (std::int64_t row = 0; row < filter[2]; ++row) {
      for (std::int64_t col = 0; col < filter[3]; ++col) {
        const auto tap = [&](const Value& all, std::int64_t axis) {
          return squeeze(slice(slice(all, axis, row, row + 1), axis + 1, col, col + 1),
                         {axis, axis + 1});
        };
        const Value term = tap(pixels, 3) * tap(weights, 1);
        total = row + col > 0 ? total + term : term;
      }
    }
    return total;
  }

  Expr image;
  Shape filter;
  Shape result;
  Window window;
  Shape before;
  Shape after;
};

Value convolution(Expr root) {
  constexpr std::int64_t kMostTaps = 49;
  const Convolution conv(root);
  const std::int64_t depth = conv.filter[1] * conv.filter[2] * conv.filter[3];
  const std::optional<Quantized> x = quantized_operand(conv.image, {1, 2, 3, 4});
  const std::optional<Quantized> w = quantized_operand(root[1], {1, 2, 3});
  if (!x || !w || depth == 0 || depth > kLongestExactSum || element_count(conv.result) == 0)
    return {};
  const std::int64_t groups = root.attribute<std::int64_t>("groups");
  if (groups == 1) return permute(conv.dense(*x, *w), {0, 3, 1, 2});
  // With scales, the f32 kernels are faster than a sum of taps.
  if (x->scale || groups != conv.filter[0] || conv.filter[1] != 1 || depth > kMostTaps) return {};
  return permute(conv.depthwise(*x, *w), {0, 3, 1, 2});
}

}  // namespace

int int8_products(Rewriter& rewriter) {
  return rewriter.sweep([&](Expr root) -> Value {
    const bool is_scaled = root.dtype() == DType::f32;
    if (is_scaled && rewriter.exact_specials) return {};
    if (root.is("matmul")) return byte_product(root);
    if (root.is("conv2d") && is_scaled) return convolution(root);
    // conv2d takes no integers, so an exact one is written in f64.
    const bool is_integer = root.is("cast") && root.dtype() == DType::i32 && root[0].is("round") &&
                            root[0].dtype() == DType::f64 && root[0][0].is("conv2d");
    return is_integer ? convolution(root[0][0]) : Value();
  });
}

}  // namespace kbay::detail
