// The inner loops, which simd/ provides once for each instruction set.
#pragma once

#include <kbay/plugin.h>

#include <cstdint>
#include <string_view>

namespace kbay {
enum class BlockFormat : std::int32_t;
}

namespace kbay::cpu {

using Index = std::int64_t;

/// The compute dtype (the type of a SIMD lane) for values stored as `dtype`: f64, f32, i64 or i32.
constexpr kbay_dtype compute_dtype_of(kbay_dtype dtype) {
  if (dtype == KBAY_F16 || dtype == KBAY_BF16) return KBAY_F32;
  return dtype == KBAY_U8 || dtype == KBAY_I8 || dtype == KBAY_BOOL ? KBAY_I32 : dtype;
}

constexpr Index kCacheLine = 64;  ///< in bytes
/// The software prefetch distance. The hardware prefetcher stops at page boundaries.
constexpr Index kPrefetchBytes = 8192;

/// Prefetches into L2. The address need not be valid.
[[gnu::always_inline]] inline void prefetch(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may point past any object
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

/// out[i] = f(a[i], b[i], c[i]), in the compute dtype. `out` may be one of the inputs.
using Map = void (*)(void* out, const void* a, const void* b, const void* c, Index count);

/// A rectangle of a tensor. The strides are in elements.
struct Block {
  Index rows;
  Index cols;
  Index row_stride;
  Index col_stride;
  Index ahead = 0;  ///< byte offset of the next block, which a transposing load prefetches
};
/// Convert between a block of a tensor and a buffer in the compute dtype, with rows `pitch` apart.
using Load = void (*)(void* lanes, Index pitch, const void* tensor, const Block& block);
using Store = void (*)(void* tensor, const void* lanes, Index pitch, const Block& block);

/// result = activation(x * factor + terms[0] + terms[1]), computed in f32. It is the usual epilogue
/// of a layer, as one loop. The plain loops take contiguous rows of f32 only.
struct AffineBlock {
  struct Rows {
    void* data = nullptr;
    Index stride = 0;
    kbay_dtype dtype = KBAY_F32;
    bool is_broadcast = false;  ///< a row repeats its first element
  };
  enum Activation { clamp, leaky_relu, silu, gelu, gelu_tanh };

  Index rows;
  Index cols;
  Rows x;
  Rows offsets[2];  ///< if x is i32, these are subtracted before it is converted
  Rows factor;
  Rows terms[2];
  Rows sum;        ///< if given, it receives the activation's input
  Rows unrounded;  ///< if given, it also receives the result, which then has another dtype
  Rows result;
  float low;   ///< for leaky_relu, the threshold
  float high;  ///< for leaky_relu, the slope
};
using Affine = void (*)(const AffineBlock& block);

enum class Reduction { sum, max, min };
/// Reduces rows of the compute dtype, `pitch` apart, into f64 or i64 totals. The block's strides
/// are those of the totals, and are 0 on reduced axes.
using Fold = void (*)(void* totals, const void* lanes, Index pitch, const Block& block);

/// to[i] += the same element of each of several rows, in the compute dtype.
struct RowSum {
  void* to;
  Index to_stride;
  const void* from;
  Index from_stride;
  const Index* rows;  ///< each starts `row_stride` times this far from `from`
  Index row_stride;
  Index row_count;
  Index length;
};
using AddRows = void (*)(const RowSum& sum);

/// Each row of a block of f32 or f64 is a weighted sum of `tap_count` rows of `from`.
struct Mixture {
  struct Tap {
    Index offset;    ///< of its row, in elements
    char weight[8];  ///< in the rows' dtype
  };
  void* to;
  Block block;
  const void* from;
  Index from_stride;
  const Tap* taps;  ///< for each row in turn
  Index tap_count;
};
using Mix = void (*)(const Mixture& mixture);

/// Returns whether every result is finite. With `stream`, f32 and f64 use non-temporal stores.
using Unscale = bool (*)(void* out, const void* in, float scale, Index count, bool stream);

/// Memory that the GEMM microkernel prefetches while it computes, one cache line per K step. The
/// address is an integer because it need not be valid.
struct PrefetchRange {
  std::uintptr_t start = 0;
  Index step = 0;     ///< bytes between the lines that one tile prefetches
  Index advance = 0;  ///< bytes from one tile's first line to the next tile's
  Index tiles = 0;    ///< how many more tiles have something to prefetch
  PrefetchRange* then = nullptr;

  static PrefetchRange dense(std::uintptr_t start, Index bytes, Index depth) {
    return {start, kCacheLine, kCacheLine * depth,
            depth == 0 ? 0 : ceil_div(bytes, kCacheLine * depth)};
  }
};

/// The most accumulator vectors for which Product::interleaves has an effect.
constexpr Index kMostInterleaved = 3;

/// A contiguous part of the K dimension of a, at an offset in elements from the start of its row.
struct Segment {
  Index offset;
  Index length;
};

/// c = a b, or c += a b. All strides are in elements.
struct Product {
  Index rows;
  Index cols;
  Index depth;
  const void* a;  ///< in the compute dtype
  Index a_row;
  Index a_depth;
  /// in its storage dtype; readable to the end of its last vector unless b_is_ragged
  const void* b;
  Index b_depth;
  Index b_panel;  ///< stride between column panels, or for `dot` between columns
  void* c;        ///< in the compute dtype
  Index c_row;
  bool accumulate;
  Index c_col = 1;  ///< only `dot` supports other values
  bool b_is_ragged = false;
  Index b_ahead = 0;  ///< prefetch distance for b in bytes, or 0 for none
  /// Lets a small tile use several accumulators per result, which changes the summation order.
  bool interleaves = false;
  PrefetchRange* prefetch_range = nullptr;  ///< advanced past what has been prefetched
  /// If given, these make up the K dimension of a. `dot` does not support them.
  const Segment* segments = nullptr;
  /// If given, an epilogue on f32 with no factor and with `clamp`, which is applied in registers.
  /// c is then not written. `dot` does not support it.
  const AffineBlock* epilogue = nullptr;
};

using Multiply = void (*)(const Product&);

struct MatrixKernels {
  Index vector;      ///< SIMD lanes per register
  Index strip_rows;  ///< rows that `multiply` holds in registers
  Index panel_cols;
  Index narrow_lanes;  ///< a tail of at most this many lanes uses a half-width register
  bool masks;          ///< masked loads make a ragged b as fast as a padded one
  /// For b in the compute dtype.
  Multiply multiply;
  /// For b in its storage dtype, converted on load, once per strip of rows.
  Multiply multiply_stored;
  /// For a and b that are both contiguous along K.
  Multiply dot;
  /// Packs a K x N block of b into panels of the compute dtype. The last vector is zero-padded.
  void (*pack)(void* panels, const void* b, const Block& block);
};

/// The columns of a panel of b for a bf16 matrix unit, and the multiple to which K is padded.
constexpr Index kPairPanel = 32;

/// These prepare the operands of a bf16 matrix unit. f32 is rounded.
struct PairKernels {
  /// Like Kernels::load, but into a buffer of bf16.
  Load narrow;
  /// Packs a block of b of up to kPairPanel on each side, padded with zeros. Two rows share each
  /// 32-bit word, the even one in its low half.
  void (*pack)(std::uint32_t* panel, const void* b, const Block& block);
};

/// One tile of an online softmax. The scores have a row per key and a column per query.
struct ScoreBlock {
  float* scores;  ///< overwritten with exp(score - largest)
  Index keys;
  Index pitch;  ///< row stride of all these buffers, a whole number of vectors
  Index queries;
  float* largest;  ///< running maximum per query; `totals` and `sums` also accumulate
  float* totals;
  float* sums;  ///< rows of weighted values, rescaled to the new maximum
  Index sum_rows;
};

/// Prefetch and store hints for a row kernel whose tensors exceed L3.
struct MemoryHints {
  std::uintptr_t next = 0;  ///< prefetched once per vector, and then advanced by `step`
  Index step = 0;
  bool streams = false;  ///< the last pass uses non-temporal stores; needs whole, aligned vectors
};

/// Kernels on rows of f32. `out` may be `in`, and `hints` may be null.
struct RowKernels {
  /// The maximum. It may ignore NaN.
  float (*largest)(const float* in, Index count, MemoryHints* hints);
  /// The sum of exp(in - shift), whose terms go to `out` unless that is null.
  double (*exponentiate)(float* out, const float* in, Index count, float shift, MemoryHints* hints);
  /// (in - shift) * factor + offset
  void (*affine)(float* out, const float* in, Index count, float shift, float factor, float offset,
                 MemoryHints* hints);
  /// Softmax backward, in place: turns the gradient for `weights` into the gradient for the scores.
  void (*softmax_back)(float* gradient, const float* weights, Index count);
  /// The softmax of each column, or its logarithm, in place. The pitch is a whole number of
  /// vectors.
  void (*softmax_of_columns)(float* values, Index pitch, Index rows, Index cols, bool is_log);
  /// Sets a score to -inf where the flag is 0.
  void (*hide)(float* scores, const std::int32_t* flags, Index count);
  void (*online_softmax)(const ScoreBlock& block);
};

/// Kernels on rows of f32 or f64. `out` may be `in`, and `hints` may be null.
template <class T>
struct NormKernels {
  /// Layer norm if `centred`, and else RMS norm. `bias` may be null.
  void (*normalize)(T* out, const T* in, Index count, const T* scale, const T* bias, double eps,
                    bool centred, MemoryHints* hints);
  /// The backward pass of `normalize`: dx, and the per-element terms of the scale's gradient. The
  /// buffers must not overlap.
  void (*normalize_back)(T* dx, T* terms, const T* dy, const T* x, Index count, const T* scale,
                         double eps, bool centred);
};

/// The statistics of a group norm, in f64, on dense rows of f32. With `by_column` there is one of
/// each statistic for each column, and else one for the whole block.
struct GroupKernels {
  /// Adds up x - centre and its square.
  void (*add_moments)(double* sums, double* squares, const double* centres, const float* x,
                      Index rows, Index cols, bool by_column);
  /// (x - mean) * factor
  void (*standardize)(float* out, const double* means, const double* factors, const float* x,
                      Index rows, Index cols, bool by_column);
};

/// The gradient of pooling on one image. A pixel is one vector of channels.
struct PoolGradientPlane {
  float* dx;  ///< zeros on entry
  const float* dy;
  const float* x;  ///< null for an average, whose dy has been divided already
  Index width;     ///< of x
  /// For each window position along the height and the width: the taps that are within the image.
  struct Taps {
    Index first;  ///< a coordinate in x
    Index count;
  };
  const Taps* taps[2];
  Index positions[2];
  Index dilation[2];
};

/// f32 pooling windows that do not touch the padding. Result `i` of a run reads `step * i` elements
/// after the first result's taps. Strides and offsets are in elements.
struct Windows {
  float* results;
  const float* image;
  const Index* taps;
  Index tap_count;
  Index length;  ///< contiguous results per run
  Index runs;
  Index result_stride;  ///< from run to run
  Index image_stride;
  Index ahead;   ///< prefetch distance from each tap
  bool streams;  ///< use non-temporal stores for runs of whole cache lines
};
using PoolRun = void (*)(const Windows& windows);

/// Winograd transforms between one tile's pixels and its entries in the 16 transformed planes. The
/// channels must be contiguous, and a whole number of vectors.
struct WinogradKernels {
  /// The input transform, from 4x4 pixels.
  void (*from_pixels)(float* planes, Index plane_stride, const float* const* pixels,
                      Index channels);
  /// The output transform, to 2x2 pixels stored consecutively.
  void (*to_pixels)(float* pixels, const float* planes, Index plane_stride, Index channels);
};

/// The pairs of pixels that one result of a depthwise convolution multiplies, along one spatial
/// axis.
struct PixelPairs {
  Index a = 0;  ///< the first pair's offsets, in elements
  Index b = 0;
  Index count = 0;
};

/// One row of channels-last results. Each is the per-channel sum of a * b over the vertical and
/// horizontal pixel pairs. Steps are in elements.
struct DepthwiseLine {
  void* results;  ///< dense, in the compute dtype
  const void* a;  ///< a and b are in their storage dtype
  const void* b;
  Index channels;
  PixelPairs down;
  const PixelPairs* across;  ///< for each result
  Index length;
  Index a_steps[2];  ///< stride between pairs: {vertical, horizontal}
  Index b_steps[2];
  enum Kind { forward, input_gradient, weight_gradient } kind;  ///< weight_gradient accumulates
  /// Channels per group: a power of two, and at most one vector.
  Index group;
  Index member_step;  ///< the weights' stride between input channels, in b or in the results
  Index a_ahead = 0;  ///< from the last row of a that is read, the offset of the row to prefetch
  /// Where the results will go in the end, to be prefetched; or 0.
  std::uintptr_t destination = 0;
};
using Depthwise = void (*)(const DepthwiseLine& line);

/// 32 activations, rounded to 8 bits.
struct Int8Group {
  std::int32_t words[8];
  float scale;
  float total;                  ///< of the rounded values; unscaled where blocks have zero points
  std::int32_t corrections[2];  ///< for the format's zero point, in each part that has a scale
};

/// Kernels on block-quantized weights. A strip holds one vector's worth of rows of the weights,
/// interleaved so that each has a lane, in as many bytes as before.
struct BlockKernels {
  /// Makes one row of blocks a lane of the strip.
  void (*pack_row)(char* strip, Index lane, const std::uint8_t* row, Index blocks);
  /// Writes a vector for each element of some groups of 32.
  void (*dequantize)(float* to, Index pitch, const char* strip, Index first_group, Index groups);
  /// Rounds one row, whose groups are stored `stride` apart.
  void (*round)(Int8Group* to, Index stride, const float* row, Index groups);
  /// Writes a vector for each row. `x` has the rows of each group in turn. Null where integers
  /// would be no faster.
  void (*multiply)(float* to, Index pitch, const char* strip, const Int8Group* x, Index rows,
                   Index groups);
};

template <class Sum>
struct WordProduct;

struct Kernels {
  const char* name;
  Index vector_bytes;
  /// Null if the op is unsupported for this compute dtype. Besides the graph's ops there are fused
  /// ones: "fma", "gelu_fma" and "gelu_tanh_fma" start from a * b + c, and "relu of 2" and "relu of
  /// 3" are the ReLU of a sum.
  Map (*map)(std::string_view op, kbay_dtype lane);
  /// Like `map`, but with non-temporal stores. Only the expensive ops have such a version.
  Map (*streaming_map)(std::string_view op, kbay_dtype lane);
  /// Like `map`, but directly on storage dtypes. Null except for the cheapest ops on f32, f16, bf16
  /// and 8-bit integers.
  Map (*direct)(std::string_view op, kbay_dtype from, kbay_dtype to, bool streams);
  Affine (*affine)(AffineBlock::Activation activation, bool scales, int terms);
  /// An AffineBlock's loop for operands that may also be halves, i32 or broadcast.
  Affine (*converting_affine)(AffineBlock::Activation activation);
  /// A store fence, which makes this thread's non-temporal stores visible to other threads.
  void (*finish_streaming)();
  /// The results are rounded to `to`, but held in its compute dtype.
  Map (*cast)(kbay_dtype lane, kbay_dtype to);
  /// Copies contiguous rows that do not overlap. The block and the pitch are in bytes.
  Load copy_rows;
  Load (*load)(kbay_dtype dtype);
  Store (*store)(kbay_dtype dtype);
  Store (*streaming_store)(kbay_dtype dtype);
  /// Null unless the step is 1 or 2.
  PoolRun (*pool)(bool averages, Index step);
  void (*pool_gradient)(const PoolGradientPlane& plane);
  GroupKernels (*groups)();
  Fold (*fold)(Reduction reduction, kbay_dtype lane);
  AddRows (*add_rows)(kbay_dtype dtype);
  Mix (*mix)(kbay_dtype dtype);
  Unscale (*unscale)(kbay_dtype dtype);
  MatrixKernels (*matrix)(kbay_dtype dtype);
  PairKernels (*pairs)(kbay_dtype dtype);  ///< for f32 or bf16
  RowKernels (*rows)();
  NormKernels<float> (*norms_of_f32)();
  NormKernels<double> (*norms_of_f64)();
  WinogradKernels (*winograd)();
  Depthwise (*depthwise)(kbay_dtype dtype);
  BlockKernels (*blocks)(BlockFormat format, bool has_dot);  ///< see has_byte_dot
  /// An int8 product without a matrix unit. `a` holds i16. A panel of `b` is two vectors wide, and
  /// each column has two bytes in a row.
  void (*multiply_widened)(const WordProduct<std::int32_t>& product);
};

template <class T>
NormKernels<T> norms_of(const Kernels& kernels) {
  if constexpr (sizeof(T) == 8) {
    return kernels.norms_of_f64();
  } else {
    return kernels.norms_of_f32();
  }
}

/// Whether a pass that moves `bytes` would evict its own output from L3. Non-temporal stores then
/// pay off, since they avoid reading each cache line before overwriting it.
bool exceeds_l3(Index bytes);
/// The data caches of one core.
Index l1_bytes();
Index l2_bytes();

/// The best kernels for this CPU, or those that KBAY_CPU_ISA names. Throws if the CPU lacks that
/// ISA.
const Kernels& choose_kernels();
/// The kernels that a device's architecture names.
const Kernels& kernels_for(const kbay_target& target);

}  // namespace kbay::cpu
