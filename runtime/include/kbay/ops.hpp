// The ops. Each adds to the graph of its operands, and has the same name in graph text.
// docs/graphs.md gives their dtype rules and edge cases.
#pragma once

#include <kbay/custom_op.hpp>
#include <limits>
#include <optional>

namespace kbay {

/// Batch dimensions are broadcast. The operands have one dtype, or `a` is f32 and `b` a half dtype.
KBAY_API Value matmul(const Value& a, const Value& b);

KBAY_API Value operator+(const Value& a, const Value& b);
KBAY_API Value operator-(const Value& a, const Value& b);
KBAY_API Value operator*(const Value& a, const Value& b);
KBAY_API Value operator/(const Value& a, const Value& b);
KBAY_API Value operator-(const Value& x);
KBAY_API Value operator==(const Value& a, const Value& b);
KBAY_API Value operator!=(const Value& a, const Value& b);
KBAY_API Value operator<(const Value& a, const Value& b);
KBAY_API Value operator<=(const Value& a, const Value& b);
KBAY_API Value operator>(const Value& a, const Value& b);
KBAY_API Value operator>=(const Value& a, const Value& b);

KBAY_API Value gelu(const Value& x);  ///< the erf form
KBAY_API Value gelu_tanh(const Value& x);
KBAY_API Value relu(const Value& x);
KBAY_API Value silu(const Value& x);
KBAY_API Value sigmoid(const Value& x);
KBAY_API Value tanh(const Value& x);
KBAY_API Value erf(const Value& x);
KBAY_API Value exp(const Value& x);
KBAY_API Value log(const Value& x);
KBAY_API Value sqrt(const Value& x);
KBAY_API Value rsqrt(const Value& x);
KBAY_API Value abs(const Value& x);
KBAY_API Value isfinite(const Value& x);
KBAY_API Value pow(const Value& base, const Value& exponent);
KBAY_API Value maximum(const Value& a, const Value& b);
KBAY_API Value minimum(const Value& a, const Value& b);
KBAY_API Value where(const Value& condition, const Value& a, const Value& b);
KBAY_API Value cast(const Value& x, DType dtype);

inline Value sign(const Value& x) { return call_op("sign", {x})[0]; }
inline Value floor(const Value& x) { return call_op("floor", {x})[0]; }
inline Value ceil(const Value& x) { return call_op("ceil", {x})[0]; }
inline Value round(const Value& x) { return call_op("round", {x})[0]; }
inline Value trunc(const Value& x) { return call_op("trunc", {x})[0]; }
inline Value expm1(const Value& x) { return call_op("expm1", {x})[0]; }
inline Value log1p(const Value& x) { return call_op("log1p", {x})[0]; }
inline Value sin(const Value& x) { return call_op("sin", {x})[0]; }
inline Value cos(const Value& x) { return call_op("cos", {x})[0]; }
inline Value tan(const Value& x) { return call_op("tan", {x})[0]; }
inline Value asin(const Value& x) { return call_op("asin", {x})[0]; }
inline Value acos(const Value& x) { return call_op("acos", {x})[0]; }
inline Value atan(const Value& x) { return call_op("atan", {x})[0]; }
inline Value sinh(const Value& x) { return call_op("sinh", {x})[0]; }
inline Value cosh(const Value& x) { return call_op("cosh", {x})[0]; }
inline Value asinh(const Value& x) { return call_op("asinh", {x})[0]; }
inline Value acosh(const Value& x) { return call_op("acosh", {x})[0]; }
inline Value atanh(const Value& x) { return call_op("atanh", {x})[0]; }
inline Value isnan(const Value& x) { return call_op("isnan", {x})[0]; }
inline Value isinf(const Value& x) { return call_op("isinf", {x})[0]; }
inline Value logical_not(const Value& x) { return call_op("logical_not", {x})[0]; }
inline Value bitwise_not(const Value& x) { return call_op("bitwise_not", {x})[0]; }
inline Value atan2(const Value& a, const Value& b) { return call_op("atan2", {a, b})[0]; }
inline Value fmod(const Value& a, const Value& b) { return call_op("fmod", {a, b})[0]; }
inline Value remainder(const Value& a, const Value& b) { return call_op("remainder", {a, b})[0]; }
inline Value floor_divide(const Value& a, const Value& b) {
  return call_op("floor_divide", {a, b})[0];
}
inline Value trunc_divide(const Value& a, const Value& b) {
  return call_op("trunc_divide", {a, b})[0];
}
inline Value logical_and(const Value& a, const Value& b) {
  return call_op("logical_and", {a, b})[0];
}
inline Value logical_or(const Value& a, const Value& b) { return call_op("logical_or", {a, b})[0]; }
inline Value logical_xor(const Value& a, const Value& b) {
  return call_op("logical_xor", {a, b})[0];
}
inline Value bitwise_and(const Value& a, const Value& b) {
  return call_op("bitwise_and", {a, b})[0];
}
inline Value bitwise_or(const Value& a, const Value& b) { return call_op("bitwise_or", {a, b})[0]; }
inline Value bitwise_xor(const Value& a, const Value& b) {
  return call_op("bitwise_xor", {a, b})[0];
}
inline Value bitwise_left_shift(const Value& a, const Value& b) {
  return call_op("bitwise_left_shift", {a, b})[0];
}
inline Value bitwise_right_shift(const Value& a, const Value& b) {
  return call_op("bitwise_right_shift", {a, b})[0];
}
inline Value clamp(const Value& x, const Value& low, const Value& high) {
  return call_op("clamp", {x, low, high})[0];
}
inline Value leaky_relu(const Value& x, double negative_slope = 0.01) {
  return call_op("leaky_relu", {x}, {{"negative_slope", negative_slope}})[0];
}
inline Value softplus(const Value& x, double beta = 1, double threshold = 20) {
  return call_op("softplus", {x}, {{"beta", beta}, {"threshold", threshold}})[0];
}

// Inside a compiled function, get `graph` from any argument: x.graph().
KBAY_API Value zeros(const Graph& graph, const Shape& shape, DType dtype = DType::f32);
KBAY_API Value ones(const Graph& graph, const Shape& shape, DType dtype = DType::f32);
/// `value` must be a scalar number, not a tensor.
KBAY_API Value full(const Graph& graph, const Shape& shape, const Value& value,
                    std::optional<DType> dtype = {});
/// The arguments are scalar numbers. The dtype defaults to i64 if they are integers, else to f32.
KBAY_API Value arange(const Graph& graph, const Value& start, const Value& end,
                      const Value& step = 1, std::optional<DType> dtype = {});

// Empty `axes` reduces over all axes.
KBAY_API Value sum(const Value& x, const Axes& axes = {}, bool keepdims = false);
KBAY_API Value mean(const Value& x, const Axes& axes = {}, bool keepdims = false);
KBAY_API Value max(const Value& x, const Axes& axes = {}, bool keepdims = false);
KBAY_API Value min(const Value& x, const Axes& axes = {}, bool keepdims = false);
KBAY_API Value all(const Value& x, const Axes& axes = {}, bool keepdims = false);
KBAY_API Value any(const Value& x, const Axes& axes = {}, bool keepdims = false);
KBAY_API Value prod(const Value& x, const Axes& axes = {}, bool keepdims = false);
KBAY_API Value logsumexp(const Value& x, const Axes& axes = {}, bool keepdims = false);
/// The sum of squared deviations is divided by N - `correction`.
KBAY_API Value var(const Value& x, const Axes& axes = {}, bool keepdims = false,
                   std::int64_t correction = 1);
// Ties go to the first index. Without an axis, the index is into the flattened tensor.
KBAY_API Value argmax(const Value& x, std::optional<std::int64_t> axis = {}, bool keepdims = false);
KBAY_API Value argmin(const Value& x, std::optional<std::int64_t> axis = {}, bool keepdims = false);
KBAY_API Value cumsum(const Value& x, std::int64_t axis);

// Sorting is stable, and NaN counts as the largest value.
struct Sorted {
  Value values;
  Value indices;
};
KBAY_API Sorted sort(const Value& x, std::int64_t axis = -1, bool descending = false);
KBAY_API Sorted topk(const Value& x, std::int64_t k, std::int64_t axis = -1, bool largest = true);
KBAY_API Value argsort(const Value& x, std::int64_t axis = -1, bool descending = false);

KBAY_API Value transpose(const Value& x);  ///< swaps the last two axes
KBAY_API Value permute(const Value& x, const Axes& axes);
KBAY_API Value reshape(const Value& x, const Shape& shape);  ///< one size may be -1
KBAY_API Value broadcast(const Value& x, const Shape& shape);
KBAY_API Value slice(const Value& x, std::int64_t axis, std::int64_t start,
                     std::int64_t stop = std::numeric_limits<std::int64_t>::max(),
                     std::int64_t step = 1);
/// Windows of `size` elements along `axis`, `step` apart, on a new last axis.
KBAY_API Value unfold(const Value& x, std::int64_t axis, std::int64_t size, std::int64_t step = 1);
KBAY_API Value squeeze(const Value& x, const Axes& axes = {});
KBAY_API Value unsqueeze(const Value& x, std::int64_t axis);
KBAY_API Value flip(const Value& x, const Axes& axes);
/// Splits into parts of the given sizes. A single size is repeated, and the last part may then be
/// shorter.
KBAY_API std::vector<Value> split(const Value& x, const Shape& sizes, std::int64_t axis = 0);
KBAY_API Value tril(const Value& x, std::int64_t diagonal = 0);
KBAY_API Value triu(const Value& x, std::int64_t diagonal = 0);
/// An identity op that acts as an optimization barrier: nothing is fused across it, and no op
/// before it is merged with one after it.
KBAY_API Value barrier(const Value& x);
KBAY_API Value concat(const std::vector<Value>& parts, std::int64_t axis = 0);
KBAY_API Value concat(const Value& a, const Value& b, std::int64_t axis = 0);
/// Zero padding. `before` and `after` each hold one count per axis.
KBAY_API Value pad(const Value& x, const Shape& before, const Shape& after);

KBAY_API Value softmax(const Value& x, std::int64_t axis = -1);
KBAY_API Value log_softmax(const Value& x, std::int64_t axis = -1);
// These two normalize over the trailing axes that `scale` spans.
KBAY_API Value layer_norm(const Value& x, const Value& scale, const std::optional<Value>& bias = {},
                          double eps = 1e-5);
KBAY_API Value rms_norm(const Value& x, const Value& scale, std::optional<double> eps = {});

/// Normalizes each channel, on axis 1, by the given statistics.
KBAY_API Value batch_norm(const Value& x, const Value& mean, const Value& variance,
                          const std::optional<Value>& scale = {},
                          const std::optional<Value>& bias = {}, double eps = 1e-5);
/// Splits the channels, on axis 1, into `groups` equal groups and normalizes each.
KBAY_API Value group_norm(const Value& x, std::int64_t groups,
                          const std::optional<Value>& scale = {},
                          const std::optional<Value>& bias = {}, double eps = 1e-5);

/// Rotary position embedding (RoPE): rotates pairs of elements on the last axis. `cos` and `sin`
/// have one value per pair on their last axis, and any remaining elements pass through. With n
/// pairs, element i is paired with i + n, or with its neighbour if `interleaved`.
KBAY_API Value rotary(const Value& x, const Value& cos, const Value& sin, bool interleaved = false);

// Shapes are NCHW and OIHW, whatever the memory layout. Stride, padding and dilation take one value
// for both axes, or {height, width}.
struct ConvOptions {
  Shape stride{1};
  Shape padding{0};
  Shape dilation{1};
  std::int64_t groups = 1;
};
KBAY_API Value conv2d(const Value& x, const Value& w, const ConvOptions& options = {});
/// The gradient of conv2d for an x whose height and width are `size`.
KBAY_API Value conv2d_input_grad(const Value& dy, const Value& w, const Shape& size,
                                 const ConvOptions& options = {});
KBAY_API Value conv2d_weight_grad(const Value& x, const Value& dy, const Shape& kernel_size,
                                  const ConvOptions& options = {});

struct MaxPoolOptions {
  Shape stride{};  ///< by default, the kernel's size
  Shape padding{0};
  Shape dilation{1};
  bool ceil_mode = false;
};
KBAY_API Value max_pool2d(const Value& x, const Shape& kernel_size,
                          const MaxPoolOptions& options = {});

struct AvgPoolOptions {
  Shape stride{};
  Shape padding{0};
  bool ceil_mode = false;
  bool count_include_pad = true;
};
KBAY_API Value avg_pool2d(const Value& x, const Shape& kernel_size,
                          const AvgPoolOptions& options = {});

struct AttentionOptions {
  /// Broadcast to [B,H,queries,keys]. A bool mask is true where a query attends to a key. A float
  /// mask is added to the scores.
  std::optional<Value> mask{};
  /// Causal mask, aligned to the bottom right: the last query attends to every key.
  bool causal = false;
  std::optional<double> scale{};  ///< by default 1 / sqrt(D)
  /// The number of valid keys, for the whole batch or per sequence. The remaining keys are unused
  /// KV cache capacity.
  std::optional<Value> length{};
};
/// Scaled dot-product attention on [B,H,S,D]. `k` and `v` may have fewer heads (GQA), each shared
/// by a group of consecutive heads of `q`. A fully masked query gives zeros.
KBAY_API Value attention(const Value& q, const Value& k, const Value& v,
                         const AttentionOptions& options = {});

// An index out of range is an error, which is thrown at the next synchronization.
KBAY_API Value embedding(const Value& table, const Value& ids);
KBAY_API Value index_select(const Value& x, const Value& index, std::int64_t axis = 0);
/// Returns `x` with slice `index[i]` along `axis` replaced by slice i of `values`. For duplicate
/// indices the last wins. When the result is stored with `overwrite(x, ...)`, only those slices are
/// written. An index of rank 2 holds a separate list for each entry of the first axis, such as the
/// positions of each sequence in a batch.
KBAY_API Value index_copy(const Value& x, const Value& index, const Value& values,
                          std::int64_t axis = 0);

/// `x`, with slice i of `values` added to slice `index[i]` along `axis`. Floats only.
KBAY_API Value index_add(const Value& x, const Value& index, const Value& values,
                         std::int64_t axis = 0);

// As in PyTorch: `index` has the rank of `x`, and each element gives the coordinate on `axis`.
KBAY_API Value gather(const Value& x, const Value& index, std::int64_t axis = 0);
KBAY_API Value scatter(const Value& x, const Value& index, const Value& values,
                       std::int64_t axis = 0);
KBAY_API Value scatter_add(const Value& x, const Value& index, const Value& values,
                           std::int64_t axis = 0);

struct CrossEntropyOptions {
  std::int64_t axis = 1;  ///< the class axis
  std::int64_t ignore_index = -100;
  bool reduce = true;  ///< true gives the mean loss, false one loss per id
};
/// The loss is f32 for f16 and bf16 logits.
KBAY_API Value cross_entropy(const Value& logits, const Value& ids,
                             const CrossEntropyOptions& options = {});

/// Mean squared error of two tensors of the same shape. The result is f32 for f16 and bf16.
KBAY_API Value mse_loss(const Value& x, const Value& target);

/// Zeroes each element with probability `p`, and scales the others by 1 / (1 - p). The mask depends
/// only on the shape and on `seed`, a scalar integer, and is the same on every backend.
KBAY_API Value dropout(const Value& x, double p, const Value& seed);

/// The gradients of `loss`, which has one element, with respect to `sources`, each in its source's
/// dtype. The backward pass is added to the same graph. A source that the loss does not depend on
/// gets zeros.
KBAY_API std::vector<Value> grad(const Value& loss, const std::vector<Value>& sources);
KBAY_API Value grad(const Value& loss, const Value& source);

/// Rebuilds `results` from the graph's inputs with matmul, convolution and attention in `low` (f16
/// or bf16). The results keep their dtypes. docs/training.md has the rules.
KBAY_API std::vector<Value> autocast(const std::vector<Value>& results, DType low);
KBAY_API Value autocast(const Value& result, DType low);

// Collectives need a backend from Ranks. Each rank's `parts` are treated as one flat buffer, which
// must be equally long on all ranks. The ranks compare `tag` to detect mismatched collectives of
// the same size.
/// Concatenates the buffers of all ranks, in rank order.
KBAY_API Value all_gather(const std::vector<Value>& parts, std::int64_t ranks,
                          std::int64_t tag = 0);
/// Sums the buffers of all ranks, and gives each rank its equal share of the sum.
KBAY_API Value reduce_scatter(const std::vector<Value>& parts, std::int64_t ranks,
                              std::int64_t tag = 0);

/// Stores `value` in the memory of the input `state`, whether or not the result is used.
/// Every use of `state` in the graph still sees the old values.
KBAY_API Value overwrite(const Value& state, const Value& value);

struct Unscaled {
  std::vector<Value> gradients;  ///< each divided by the scale, in its own dtype
  Value finite;                  ///< a scalar bool: no result is infinite or NaN
};
/// Divides all gradients by `scale` (one f32 element, or a number) in a single pass.
KBAY_API Unscaled unscale(const std::vector<Value>& gradients, const Value& scale);

}  // namespace kbay
