// The inner loops, which simd/ provides once for each instruction set.
#pragma once

#include <kbay/plugin.h>

#include <cstdint>
#include <string_view>

namespace kbay::cpu {

using Index = std::int64_t;

/// The type in which `dtype` is held while it is worked on: f64, f32, i64 or i32.
constexpr kbay_dtype lane_of(kbay_dtype dtype) {
  if (dtype == KBAY_F16 || dtype == KBAY_BF16) return KBAY_F32;
  return dtype == KBAY_U8 || dtype == KBAY_I8 || dtype == KBAY_BOOL ? KBAY_I32 : dtype;
}

constexpr Index kCacheLine = 64;  ///< of the caches, in bytes
/// How far ahead a stream is fetched. The hardware stops at the end of each page.
constexpr Index kPrefetchBytes = 8192;

/// Into the second cache. The line need not exist.
[[gnu::always_inline]] inline void prefetch(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may point past any object
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

/// out[i] = f(a[i], b[i], c[i]), in lanes. `out` may be one of the inputs.
using Map = void (*)(void* out, const void* a, const void* b, const void* c, Index count);

/// A rectangle of a tensor. The strides are in elements.
struct Block {
  Index rows;
  Index cols;
  Index row_stride;
  Index col_stride;
  Index ahead = 0;  ///< in bytes, to the next block; a load that transposes fetches that
};
/// Between a block of a tensor and rows of lanes that start `pitch` apart.
using Load = void (*)(void* lanes, Index pitch, const void* tensor, const Block& block);
using Store = void (*)(void* tensor, const void* lanes, Index pitch, const Block& block);

enum class Reduction { sum, max, min };
/// Folds dense rows of lanes into totals, which are f64 or i64. The block's strides are those of
/// the totals, and 0 along what is reduced.
using Fold = void (*)(void* totals, const void* lanes, const Block& block);

/// Returns whether every result is finite. With `stream`, f32 and f64 are written past the caches.
using Unscale = bool (*)(void* out, const void* in, float scale, Index count, bool stream);

/// Memory that will be read next, and is fetched meanwhile: a line in each step along the depth of
/// a tile. It need not exist, so its address is a number.
struct PrefetchRange {
  std::uintptr_t start = 0;
  Index step = 0;     ///< in bytes, as is the next
  Index advance = 0;  ///< from one tile's first line to the next tile's
  Index tiles = 0;    ///< that have something to fetch
  PrefetchRange* then = nullptr;

  static PrefetchRange dense(std::uintptr_t start, Index bytes, Index depth) {
    return {start, kCacheLine, kCacheLine * depth,
            depth == 0 ? 0 : ceil_div(bytes, kCacheLine * depth)};
  }
};

/// The most vectors of sums in a product that `interleaves`.
constexpr Index kMostInterleaved = 3;

/// c = a b, or c += a b. All strides are in elements.
struct Product {
  Index rows;
  Index cols;
  Index depth;
  const void* a;  ///< lanes
  Index a_row;
  Index a_depth;
  const void* b;  ///< in its own type; readable to the end of its last vector, unless it is ragged
  Index b_depth;
  Index b_panel;  ///< from one panel of columns to the next; for `dot`, from one column
  void* c;        ///< lanes
  Index c_row;
  bool accumulate;
  Index c_col = 1;  ///< only `dot` takes another
  bool b_is_ragged = false;
  Index b_ahead = 0;  ///< unless it is 0, what lies so many bytes on is fetched as b is read
  /// Lets a tile of few sums keep several of each, which changes the order of the additions.
  bool interleaves = false;
  PrefetchRange* prefetch_range = nullptr;  ///< it is moved on past what has been fetched
};

using Multiply = void (*)(const Product&);

struct MatrixKernels {
  Index vector;      ///< lanes in a register
  Index strip_rows;  ///< rows that `multiply` holds in registers
  Index panel_cols;
  Index narrow_lanes;  ///< a last vector with no more than these takes half a register
  bool masks;          ///< a ragged b is read as fast as another
  /// With b in lanes.
  Multiply multiply;
  /// With b in its own type, converted as it is read, once for each strip.
  Multiply multiply_stored;
  /// For a and b that are both adjacent along the depth.
  Multiply dot;
  /// Copies a block of b, whose rows are the depth, into panels of lanes. The last vector is filled
  /// up with zeros.
  void (*pack)(void* panels, const void* b, const Block& block);
};

/// Scores with a row for each key and a column for each query, on their way through a softmax.
struct ScoreBlock {
  float* scores;  ///< they become weights, relative to `largest`
  Index keys;
  Index pitch;  ///< of all the rows here, which are filled to a whole number of vectors
  Index queries;
  float* largest;  ///< so far, as are the next two
  float* totals;
  float* sums;  ///< rows of weighted values, which are brought to the new `largest`
  Index sum_rows;
};

/// What the passes over a row do for the memory beyond the caches.
struct MemoryHints {
  std::uintptr_t next = 0;  ///< each vector fetches this, and moves it on by the step
  Index step = 0;
  bool streams = false;  ///< the last pass writes past the caches, to whole and aligned vectors
};

/// On rows of f32. `out` may be `in`, and `flow` may be null.
struct RowKernels {
  /// It may pass over NaN.
  float (*largest)(const float* in, Index count, MemoryHints* hints);
  /// The sum of exp(in - shift), whose terms go to `out` unless that is null.
  double (*exponentiate)(float* out, const float* in, Index count, float shift, MemoryHints* hints);
  /// (in - shift) * factor + offset
  void (*affine)(float* out, const float* in, Index count, float shift, float factor, float offset,
                 MemoryHints* hints);
  /// Layer norm if `centred`, and else RMS norm. `bias` may be null.
  void (*normalize)(float* out, const float* in, Index count, const float* scale, const float* bias,
                    double eps, bool centred, MemoryHints* hints);
  /// The gradient of that for x, and the terms of the gradient for the scale. No two may overlap.
  void (*normalize_back)(float* dx, float* terms, const float* dy, const float* x, Index count,
                         const float* scale, double eps, bool centred);
  /// Turns the gradient for a softmax's `weights` into that for its scores.
  void (*softmax_back)(float* gradient, const float* weights, Index count);
  /// Sets a score to -inf where the flag is 0.
  void (*hide)(float* scores, const std::int32_t* flags, Index count);
  void (*weigh)(const ScoreBlock& block);
};

/// Windows of f32 that lie wholly inside an image. Result `i` of a run has its taps `step * i`
/// after those of the first. Strides and offsets are in elements.
struct Windows {
  float* results;
  const float* image;
  const Index* taps;
  Index tap_count;
  Index length;  ///< of a run, whose results are adjacent
  Index runs;
  Index result_stride;  ///< from run to run
  Index image_stride;
  Index ahead;   ///< what lies so far on from each tap is fetched
  bool streams;  ///< runs of whole cache lines are written past the caches
};
using PoolRun = void (*)(const Windows& windows);

/// Between the pixels of one tile and its place in each of 16 planes. The channels are adjacent,
/// and a whole number of vectors.
struct WinogradKernels {
  /// From 4x4 pixels.
  void (*from_pixels)(float* planes, Index plane_stride, const float* const* pixels,
                      Index channels);
  /// To 2x2 pixels, side by side.
  void (*to_pixels)(float* pixels, const float* planes, Index plane_stride, Index channels);
};

/// The pairs of pixels that one result of a depthwise convolution multiplies, along one side.
struct PixelPairs {
  Index a = 0;  ///< the first pair's offsets, in elements
  Index b = 0;
  Index count = 0;
};

/// A line of results with adjacent channels. Each is a sum over the pairs down and across, of
/// products of a and b, channel by channel. Steps are in elements.
struct DepthwiseLine {
  void* results;  ///< dense lanes
  const void* a;  ///< in their own type
  const void* b;
  Index channels;
  PixelPairs down;
  const PixelPairs* across;  ///< for each result
  Index length;
  Index a_steps[2];  ///< from pair to pair, down and across
  Index b_steps[2];
  enum Kind { forward, input_gradient, weight_gradient } kind;  ///< the last adds to the results
  /// The channels of a group: a power of two, and at most a vector. Each meets all the others.
  Index group;
  Index member_step;  ///< to the weights for a group's next input channel, in b or in the results
};
using Depthwise = void (*)(const DepthwiseLine& line);

struct Kernels {
  const char* name;
  Index vector_bytes;
  /// Null for an op or a lane that has none. Beside the graph's ops there are "fma", "gelu_fma"
  /// and "gelu_tanh_fma", which start from a * b + c, and "relu of 2" and "relu of 3", of a sum.
  Map (*map)(std::string_view op, kbay_dtype lane);
  /// Like `map`, but it writes past the caches. There is one for the costly ops.
  Map (*streaming_map)(std::string_view op, kbay_dtype lane);
  /// From stored elements to stored elements, not lanes. Null but for the cheapest ops on f32 and
  /// halves.
  Map (*direct)(std::string_view op, kbay_dtype from, kbay_dtype to, bool streams);
  /// Makes this thread's streamed writes visible to the others.
  void (*finish_streaming)();
  /// Gives lanes of `to` that hold only values of `to`.
  Map (*cast)(kbay_dtype lane, kbay_dtype to);
  Load (*load)(kbay_dtype dtype);
  Store (*store)(kbay_dtype dtype);
  Store (*streaming_store)(kbay_dtype dtype);
  /// Null unless the step is 1 or 2.
  PoolRun (*pool)(bool averages, Index step);
  Fold (*fold)(Reduction reduction, kbay_dtype lane);
  Unscale (*unscale)(kbay_dtype dtype);
  MatrixKernels (*matrix)(kbay_dtype dtype);
  RowKernels (*rows)();
  WinogradKernels (*winograd)();
  Depthwise (*depthwise)(kbay_dtype dtype);
};

/// Whether a pass that moves this much would push its own output out of the last cache. Then it
/// pays to write past the caches, which saves reading each line before it is overwritten.
bool exceeds_l3(Index bytes);
Index l2_bytes();

/// The best that the processor has, or the one that KBAY_CPU_ISA names. Throws if it cannot run.
const Kernels& choose_kernels();
/// The kernels that a device's architecture names.
const Kernels& kernels_for(const kbay_target& target);

}  // namespace kbay::cpu
