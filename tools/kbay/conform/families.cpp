#include "conform/families.hpp"

#include <algorithm>

#include "base/block_format.hpp"
#include "base/message.hpp"
#include "conform/pointwise_calls.hpp"

namespace kbay::conform {
namespace {

using detail::cat;
using Index = std::int64_t;
using Text = const std::string&;

/// Writes a graph for `op` on `dtype`.
using Generator = std::string (*)(Draw& draw, Text op, Text dtype);

std::string declare(Text name, Text dtype, const Shape& shape, bool constant = false) {
  return cat(name, constant ? ": const " : ": ", dtype, shape, "; ");
}

SizeLimits shared_by(SizeLimits limits, Index others) {
  return {limits.pair / static_cast<double>(others), limits.product / static_cast<double>(others)};
}

/// A shape of rank 1 to 4, with the swept sizes last.
Shape any_shape(Draw& draw, SizeLimits limits = {}) {
  const Index rank = draw.from_one_to(4);
  Shape shape;
  while (std::ssize(shape) < rank - 2) shape.push_back(draw.minor_size(3, 4));
  for (const Index size : shape) limits = shared_by(limits, size);
  if (rank == 1) return {draw.sizes<1>(limits)[0]};
  const auto [rows, cols] = draw.sizes<2>(shared_by(limits, 4));
  shape.insert(shape.end(), {rows, cols});
  return shape;
}

Index any_axis(Draw& draw, const Shape& shape) {
  return std::ssize(shape) - 1 - draw.below(std::ssize(shape));
}

/// `op` is an expression of a, and perhaps of b and c, which may be broadcast.
std::string pointwise(Draw& draw, Text op, Text dtype) {
  const Shape shape = any_shape(draw);
  std::string text = declare("a", dtype, shape);
  for (const std::string name : {"b", "c"}) {
    const auto is_used = [&](const char* before) {
      const std::size_t at = op.find(before + name);
      return at != std::string::npos && std::isalpha(op[at + 2]) == 0;
    };
    if (!is_used(" ") && !is_used("(")) continue;
    Shape own = shape;
    const Index broadcast = draw.below(5);
    if (broadcast == 3) own = {shape.back()};
    if (broadcast == 4) own[any_axis(draw, shape)] = 1;
    text += declare(name, dtype, own);
  }
  return cat(text, "y = ", op);
}

std::string conversion(Draw& draw, Text, Text dtype) {
  const Shape shape = any_shape(draw);
  return cat(declare("a", dtype, shape), "y = cast(a, ",
             draw.one_of({"f32", "f16", "bf16", "f64", "i32", "i64", "u8", "i8", "bool"}), ")");
}

std::string reduction(Draw& draw, Text op, Text dtype) {
  const Shape shape = any_shape(draw);
  Shape axes{any_axis(draw, shape)};
  if (const Index other = any_axis(draw, shape); draw.flag() && other != axes[0])
    axes.push_back(other);
  return cat(declare("a", dtype, shape), "y = ", op, "(a, axes=", axes,
             draw.flag() ? ", keepdims=true)" : ")");
}

/// `op` is an expression of the product p, a bias and a residual r.
std::string product(Draw& draw, Text op, Text dtype) {
  const Index form = draw.below(6);  // 4 batches only a, and 5 both operands
  const Index batch = form < 4 ? 1 : draw.minor_size(4, 20);
  const auto [m, k, n] = draw.sizes<3>(shared_by({}, batch));
  const auto operand = [&](Text name, Index rows, Index cols, bool batched, bool constant) {
    const bool transposed = draw.below(3) == 2;
    Shape shape = transposed ? Shape{cols, rows} : Shape{rows, cols};
    if (batched) shape.insert(shape.begin(), batch);
    return std::pair(declare(name, dtype, shape, constant),
                     transposed ? cat("transpose(", name, ")") : name);
  };
  const auto [a, left] = operand("a", m, k, form >= 4, false);
  const auto [b, right] = operand("b", k, n, form == 5, draw.below(3) == 2);
  if (op == "p") return cat(a, b, "y = ", left, " @ ", right);
  return cat(a, b, declare("bias", dtype, {n}),
             op.ends_with("+ r") ? declare("r", dtype, {m, n}) : "", "p = ", left, " @ ", right,
             "; y = ", op);
}

std::string half_weights(Draw& draw, Text, Text dtype) {
  const auto [m, k, n] = draw.sizes<3>({});
  const bool transposed = draw.flag();
  const std::string w = declare("w", dtype, transposed ? Shape{n, k} : Shape{k, n}, draw.flag());
  return cat(declare("a", "f32", {m, k}), w, transposed ? "y = a @ transpose(w)" : "y = a @ w",
             draw.flag() ? " + 1" : "");
}

std::string int8_product(Draw& draw, Text, Text) {
  const auto [m, k, n] = draw.sizes<3>({});
  const std::string b = declare("b", "i8", {k, n}, draw.flag());
  return cat(declare("a", "i8", {m, k}), b, "y = int8_matmul(a, b)", draw.flag() ? " + 1" : "");
}

std::string scan(Draw& draw, Text, Text dtype) {
  const Shape shape = any_shape(draw);
  return cat(declare("x", dtype, shape), "y = cumsum(x, axis=", any_axis(draw, shape), ")");
}

std::string sorting(Draw& draw, Text, Text dtype) {
  // Its decomposition compares every element with every other.
  const auto [lines, length, count] = draw.sizes<3>({2e5, 1e7});
  const Index size = std::min<Index>(length, std::max<Index>(1, 4'000'000 / (lines * length)));
  const Index axis = draw.below(2);
  const std::string order = draw.flag() ? ", descending=true" : "";
  return cat(declare("x", dtype, axis == 0 ? Shape{size, lines} : Shape{lines, size}),
             "y = argsort(x, axis=", axis, order, ", count=", count, ")");
}

constexpr SizeLimits kRowLimits{4e5};  // small, because bounding these ops' errors is slow

std::string softmax(Draw& draw, Text op, Text dtype) {
  const Shape shape = any_shape(draw, kRowLimits);
  return cat(declare("x", dtype, shape), "y = ", op, "(x, axis=", any_axis(draw, shape), ")");
}

std::string norm(Draw& draw, Text op, Text dtype) {
  const Shape shape = any_shape(draw, shared_by(kRowLimits, 2));
  const std::string inputs = declare("x", dtype, shape) + declare("g", dtype, {shape.back()});
  const std::string eps = draw.one_of({"1e-5", "1e-12", "0.5"});
  if (op.ends_with("_grad"))
    return cat(declare("dy", dtype, shape), inputs, "dx, terms = ", op, "(dy, x, g, eps=", eps,
               ")");
  const bool has_bias = op == "layer_norm" && draw.flag();
  return cat(inputs, has_bias ? declare("b", dtype, {shape.back()}) : "", "y = ", op, "(x, g, ",
             has_bias ? "b, " : "", "eps=", eps, ")");
}

std::string loss(Draw& draw, Text op, Text dtype) {
  const Shape shape = any_shape(draw, kRowLimits);
  const Index axis = any_axis(draw, shape);
  Shape rows = shape;
  rows.erase(rows.begin() + axis);
  const std::string inputs = declare("x", dtype, shape) + declare("i", "i64", rows);
  const std::string options = cat("x, i, axis=", axis, draw.flag() ? ", ignore_index=1" : "");
  if (op == "cross_entropy") return cat(inputs, "y = cross_entropy(", options, ", reduce=false)");
  return cat(inputs, declare("dy", "f32", rows), "y = cross_entropy_grad(dy, ", options, ")");
}

std::string attention(Draw& draw, Text op, Text dtype) {
  const Index batch = draw.minor_size(2, 2);
  const Index shared = draw.minor_size(2, 3);
  const Index heads = shared * draw.minor_size(2, 2);
  const auto [queries, keys, depth] = draw.sizes<3>(shared_by({1e5, 8e6}, batch * heads));
  const Index width = draw.below(4) == 3 ? draw.from_one_to(40) : depth;
  std::string text = declare("q", dtype, {batch, heads, queries, depth}) +
                     declare("k", dtype, {batch, shared, keys, depth}) +
                     declare("v", dtype, {batch, shared, keys, width});
  std::string options = draw.flag() ? ", causal=true" : "";
  if (const Index mask = draw.below(5); mask > 2) {
    text += declare("m", mask == 3 ? "bool" : dtype, {draw.flag() ? 1 : queries, keys});
    options += ", mask=m";
  }
  if (draw.below(4) == 3) {
    text += declare("n", "i64", {batch});
    options += ", length=n";
  }
  if (draw.below(4) == 3) options += ", scale=0.5";
  if (op == "attention") return cat(text, "y = attention(q, k, v", options, ")");
  return cat(text, declare("dy", dtype, {batch, heads, queries, width}),
             "dq, dk, dv = attention_grad(dy, q, k, v", options, ")");
}

/// A sliding window over an image. Each member is {height, width}.
struct Sliding {
  Shape kernel;
  Shape stride;
  Shape dilation{1, 1};
  Shape padding;

  /// A window that is typical of real networks.
  static Sliding usual(Draw& draw) {
    const Index side = std::array{1, 3, 3, 5, 7}[draw.below(5)];
    const Index step = draw.from_one_to(2);
    const Index border = draw.below(3) > 0 ? side / 2 : 0;
    return {.kernel = {side, side}, .stride = {step, step}, .padding = {border, border}};
  }

  static Sliding odd(Draw& draw) {
    const auto pair = [&](Index least, Index most) {
      const Index first = least + draw.below(most - least + 1);
      return Shape{first, draw.flag() ? least + draw.below(most - least + 1) : first};
    };
    return {pair(1, 4), pair(1, draw.flag() ? 5 : 2), pair(1, draw.flag() ? 4 : 1), pair(0, 3)};
  }

  /// The output size. If the image is smaller than the window, the padding grows until it fits.
  Shape positions(const Shape& image) {
    Shape counts;
    for (const std::size_t side : {0, 1}) {
      const Index span = dilation[side] * (kernel[side] - 1) + 1;
      padding[side] = std::max(padding[side], (span - image[side] + 1) / 2);
      counts.push_back((image[side] + 2 * padding[side] - span) / stride[side] + 1);
    }
    return counts;
  }
};

/// `op` is one of the three convolutions, or an expression of the result p, a bias and a residual
/// r.
std::string convolution(Draw& draw, Text op, Text dtype) {
  const bool is_usual = draw.flag();
  Sliding window = is_usual ? Sliding::usual(draw) : Sliding::odd(draw);
  const Index grouping = draw.below(6);  // none, depthwise, a few groups, or narrow ones
  const Index batch = draw.minor_size(3, 8);
  const Index height = draw.minor_size(is_usual ? 14 : 6, 40);
  const Index taps = window.kernel[0] * window.kernel[1];
  auto [channels, outputs, width] = draw.sizes<3>(
      {std::min(4e5 / static_cast<double>(batch * height), 1e6 / static_cast<double>(taps)),
       6e7 / static_cast<double>(batch * height * taps)});
  if (is_usual) {
    const Index block = draw.flag() ? 32 : 16;
    for (Index* count : {&channels, &outputs}) *count = (*count + block - 1) / block * block;
  }
  Index groups = grouping == 4 ? 1 + draw.from_one_to(3) : 1;
  if (grouping == 3) outputs = (groups = channels) * (draw.below(4) == 3 ? 2 : 1);
  if (grouping == 5) {
    const Index narrow = 2 << draw.below(4);
    groups = (channels + narrow - 1) / narrow;
    outputs = channels = groups * narrow;
  }
  for (Index* count : {&channels, &outputs}) *count = (*count + groups - 1) / groups * groups;

  const Shape positions = window.positions({height, width});
  const Shape result{batch, outputs, positions[0], positions[1]};
  const std::string x = declare("x", dtype, {batch, channels, height, width});
  const std::string w = declare(
      "w", dtype, {outputs, channels / groups, window.kernel[0], window.kernel[1]}, draw.flag());
  const std::string dy = declare("dy", dtype, result);
  const std::string options = cat(", stride=", window.stride, ", padding=", window.padding,
                                  ", dilation=", window.dilation, ", groups=", groups, ")");
  if (op == "conv2d") return cat(x, w, "y = conv2d(x, w", options);
  if (op == "conv2d_input_grad")
    return cat(dy, w, "dx = conv2d_input_grad(dy, w, ", Shape{height, width}, options);
  if (op == "conv2d_weight_grad")
    return cat(x, dy, "dw = conv2d_weight_grad(x, dy, ", window.kernel, options);
  // The residual and the result are channels-last, as they are inside a network.
  const Shape last{batch, positions[0], positions[1], outputs};
  return cat(x, w, declare("bias", dtype, {outputs, 1, 1}), declare("rows", dtype, last),
             "r = permute(rows, [0,3,1,2]); p = conv2d(x, w", options, "; y = permute(", op,
             ", [0,2,3,1])");
}

std::string pooling(Draw& draw, Text op, Text dtype) {
  Sliding window = draw.flag() ? Sliding::usual(draw) : Sliding::odd(draw);
  const Index batch = draw.minor_size(2, 4);
  Shape image{draw.minor_size(12, 40), 0};
  const auto [channels, width] = draw.sizes<2>(shared_by({}, 2 * batch * image[0]));
  image[1] = width;
  const bool averages = op.starts_with("avg");
  if (averages) window.dilation = {1, 1};
  for (const std::size_t side : {0, 1}) {
    window.padding[side] = std::min(window.padding[side], window.kernel[side] / 2);
    image[side] = std::max(image[side], window.dilation[side] * (window.kernel[side] - 1) + 1 -
                                            2 * window.padding[side]);
  }
  const std::string own = averages ? draw.one_of({"", ", count_include_pad=false"})
                                   : cat(", dilation=", window.dilation);
  const std::string x = declare("x", dtype, {batch, channels, image[0], image[1]});
  const std::string rest =
      cat("x, ", window.kernel, ", stride=", window.stride, ", padding=", window.padding, own,
          draw.flag() ? ", ceil_mode=true)" : ")");
  if (!op.ends_with("_grad")) return cat(x, "y = ", op, "(", rest);
  const Graph forward = Graph::parse(cat(x, "y = ", op.substr(0, op.size() - 5), "(", rest));
  return cat(x, declare("d", dtype, forward.outputs()[0].spec.shape), "y = ", op, "(d, ", rest);
}

std::string quantized_weights(Draw& draw, Text format, Text) {
  const Index block = detail::find_block_format(&detail::BlockTraits::name, format)->elements;
  const Index depth = block * draw.minor_size(2, 4096 / block / 4);
  const auto [m, n] = draw.sizes<2>(shared_by({}, depth));
  return cat(declare("a", "f32", {m, depth}), "w: ", format, Shape{n, depth},
             "; y = a @ transpose(w)", draw.flag() ? " + 1" : "");
}

std::string group_norm(Draw& draw, Text op, Text dtype) {
  const Index batch = draw.minor_size(2, 3);
  const Index groups = draw.minor_size(3, 8);
  const Index height = draw.minor_size(3, 20);
  const auto [group, width] = draw.sizes<2>(shared_by({}, 4 * batch * groups * height));
  return cat(declare("x", dtype, {batch, groups * group, height, width}), "y = ", op, "(x, ",
             groups, ")");
}

std::string row_chain(Draw& draw, Text, Text dtype) {
  const Index batch = draw.minor_size(2, 5);
  const auto [rows, cols] = draw.sizes<2>(shared_by({}, 4 * batch));
  return cat(declare("x", dtype, {batch, rows, cols}), "y = x - max(x, ",
             draw.one_of({"2", "1", "[0,2]", "[1,2]"}), ", true)");
}

std::string indexing(Draw& draw, Text op, Text dtype) {
  // Some engines compare every index with every other.
  const auto [rows, count, cols] = draw.sizes<3>({2e5, 1e7});
  const Index axis = draw.below(2);
  const auto shape = [&, cols = cols](Index size) {
    return axis == 0 ? Shape{size, cols} : Shape{cols, size};
  };
  const std::string inputs = declare("x", dtype, shape(rows)) + declare("i", "i64", {count});
  if (op == "index_select") return cat(inputs, "y = index_select(x, i, axis=", axis, ")");
  return cat(inputs, declare("v", dtype, shape(count)), "y = ", op, "(x, i, v, axis=", axis, ")");
}

std::string weighted_selection(Draw& draw, Text, Text dtype) {
  const Index taps = draw.minor_size(4, 9);
  const auto [rows, count, cols] = draw.sizes<3>(shared_by({}, taps));
  const Index axis = draw.below(2);
  return cat(declare("x", dtype, axis == 0 ? Shape{rows, cols} : Shape{cols, rows}),
             declare("i", "i64", {taps, count}), declare("w", dtype, {taps, count}),
             "y = weighted_select(x, i, w, ", axis, ")");
}

std::string assembly(Draw& draw, Text op, Text dtype) {
  const Shape shape = any_shape(draw, shared_by({}, 2));
  const Index axis = any_axis(draw, shape);
  if (op == "concat") {
    Shape other = shape;
    other[axis] = draw.below(std::min<Index>(2 * shape[axis], 70));
    return cat(declare("a", dtype, shape), declare("b", dtype, other),
               "y = concat(a, b, axis=", axis, ")");
  }
  Shape before(shape.size());
  Shape after(shape.size());
  before[axis] = draw.below(4);
  after[any_axis(draw, shape)] = draw.below(4);
  return cat(declare("a", dtype, shape), "y = pad(a, before=", before, ", after=", after, ")");
}

std::string unscaling(Draw& draw, Text, Text dtype) {
  const Shape first = any_shape(draw);
  return cat(declare("a", dtype, first), declare("b", dtype, {draw.from_one_to(70)}),
             "p, q, finite = unscale(a, b, ", draw.one_of({"1024", "3"}), ")");
}

// Each set of dtypes is a prefix of this list.
constexpr const char* kDtypes[] = {"f32", "bf16", "f16", "f64", "i32", "i64", "u8", "i8", "bool"};
constexpr int kFloats = 4;
constexpr int kNumbers = 8;
constexpr int kAll = 9;

struct Row {
  Generator generator;
  int dtypes;
  /// Each is "NAME", or "NAME=EXPRESSION" if the generator takes an expression.
  std::vector<const char*> ops;
};

}  // namespace

std::vector<Family> builtin_families() {
  const Row rows[] = {
      {product, kNumbers, {"matmul=p"}},
      {product,
       kFloats,
       {"matmul_bias=p + bias", "matmul_relu=relu(p + bias)", "matmul_gelu=gelu(p + bias)",
        "matmul_gelu_tanh=gelu_tanh(p + bias)", "matmul_residual=p + bias + r"}},
      {int8_product, 1, {"int8_matmul"}},
      {quantized_weights,
       1,
       {"matmul_q8_0=q8_0", "matmul_q4_0=q4_0", "matmul_q5_0=q5_0", "matmul_q4_k=q4_k",
        "matmul_q6_k=q6_k", "matmul_nbits4=nbits4", "matmul_nbits8=nbits8"}},
      {convolution,
       kFloats,
       {"conv2d", "conv2d_input_grad", "conv2d_weight_grad", "conv2d_block=relu(p + bias + r)"}},
      {attention, kFloats, {"attention", "attention_grad"}},
      {softmax, kFloats, {"softmax", "log_softmax"}},
      {norm, kFloats, {"layer_norm", "rms_norm", "layer_norm_grad", "rms_norm_grad"}},
      {loss, kFloats, {"cross_entropy", "cross_entropy_grad"}},
      {pooling, kFloats, {"max_pool2d", "avg_pool2d", "max_pool2d_grad", "avg_pool2d_grad"}},
      {group_norm, kFloats, {"normalize_groups"}},
      {row_chain, kFloats, {"max_sub"}},
      {reduction, kAll, {"sum", "max", "min", "all", "any"}},
      {reduction, kFloats, {"mean"}},
      {indexing, kAll, {"index_select", "index_copy"}},
      {indexing, kFloats, {"index_add"}},
      {weighted_selection, kFloats, {"weighted_select"}},
      {assembly, kAll, {"concat", "pad"}},
      {unscaling, kFloats, {"unscale"}},
      {conversion, kAll, {"cast"}},
      {scan, kFloats, {"cumsum"}},
      {sorting, kAll, {"argsort"}},
      {pointwise,
       kFloats,
       {"add_relu=relu(a + b)", "mul_add=a * b + c", "add_gelu=gelu(a + b)",
        "add_gelu_tanh=gelu_tanh(a + b)", "silu_mul=silu(a) * b"}},
  };
  std::vector<Family> families;
  const auto add = [&](Generator generator, std::string_view entry, Text dtype) {
    const std::size_t equals = entry.find('=');
    families.push_back({cat(entry.substr(0, equals), "-", dtype),
                        [generator, dtype, op = std::string(entry.substr(equals + 1))](Draw& draw) {
                          return generator(draw, op, dtype);
                        }});
  };
  // The usual dtypes come first, in case the time runs out.
  for (int dtype = 0; dtype < kAll; ++dtype) {
    for (const Row& row : rows) {
      for (const char* op : row.ops) {
        if (dtype < row.dtypes) add(row.generator, op, kDtypes[dtype]);
      }
    }
    if (std::string_view(kDtypes[dtype]).ends_with("f16"))
      add(half_weights, "mixed_matmul", kDtypes[dtype]);
    for (const detail::PointwiseRow& row : detail::kPointwiseRows) {
      if (std::ranges::count(dtypes_of(row.rule), kDtypes[dtype]) > 0)
        add(pointwise, cat(row.name, "=", call_of(row)), kDtypes[dtype]);
    }
  }
  return families;
}

}  // namespace kbay::conform
