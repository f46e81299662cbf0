// The ops of vision and audio models. Each expands into those of <kbay/ops.hpp>, so it runs on
// every backend, and has the same name in graph text. docs/graphs.md has the details.
#pragma once

#include <functional>
#include <kbay/ops.hpp>

namespace kbay {

// These four take [N,C,...] with one to three spatial axes. An option has one number for all of
// them, or one for each. `padding` may also have two for each: those before, and then those after.
KBAY_API Value conv(const Value& x, const Value& w, const ConvOptions& options = {});
/// `w` is [C, outputs / groups, ...].
KBAY_API Value conv_transpose(const Value& x, const Value& w, const ConvOptions& options = {},
                              const Shape& output_padding = {0});

struct PoolOptions {
  Shape stride{};  ///< by default, the kernel's size
  Shape padding{0};
  Shape dilation{1};
  bool ceil_mode = false;
  bool count_include_pad = true;  ///< for avg_pool
};
KBAY_API Value max_pool(const Value& x, const Shape& kernel_size, const PoolOptions& options = {});
KBAY_API Value avg_pool(const Value& x, const Shape& kernel_size, const PoolOptions& options = {});

/// `mode` is "constant", which pads with `value`, "reflect", "replicate" or "circular".
KBAY_API Value pad(const Value& x, const Shape& before, const Shape& after, std::string_view mode,
                   const Value& value = 0);

struct ResizedAxis {
  std::int64_t axis = 0;
  std::int64_t size = 0;
  double scale = 0;  ///< for the coordinates; by default the ratio of the sizes
  double start = 0;  ///< the part of the axis that "tf_crop_and_resize" covers
  double end = 1;
};
/// The options are those of ONNX's Resize.
struct InterpolateOptions {
  std::string mode = "nearest";  ///< or "linear" or "cubic"
  /// "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
  /// "tf_half_pixel_for_nn" or "tf_crop_and_resize". By default as in PyTorch: "asymmetric" for
  /// "nearest", and else "half_pixel".
  std::string coordinates{};
  std::string rounding = "floor";  ///< or "ceil", "round_prefer_floor" or "round_prefer_ceil"
  bool antialias = false;
  bool exclude_outside = false;
  double cubic_coefficient = -0.75;
  double extrapolation_value = 0;
};
KBAY_API Value interpolate(const Value& x, const std::vector<ResizedAxis>& axes,
                           const InterpolateOptions& options = {});

struct GridSampleOptions {
  std::string mode = "linear";         ///< or "nearest" or "cubic"
  std::string padding_mode = "zeros";  ///< or "border" or "reflection"
  bool align_corners = false;
};
/// Samples [N,C,...] at `grid`, [N,...,axes], whose coordinates are from -1 to 1, last axis first.
KBAY_API Value grid_sample(const Value& x, const Value& grid,
                           const GridSampleOptions& options = {});

KBAY_API Value instance_norm(const Value& x, const std::optional<Value>& scale = {},
                             const std::optional<Value>& bias = {}, double eps = 1e-5);

/// The operands are contracted from left to right.
KBAY_API Value einsum(std::string_view equation, const std::vector<Value>& operands);

/// The last axis of `index` holds coordinates on the axes of `x` that follow the `batch_dims`.
KBAY_API Value gather_nd(const Value& x, const Value& index, std::int64_t batch_dims = 0);
/// `reduce` is "none", where the last of equal indices counts, "add", "mul", "max" or "min".
KBAY_API Value scatter_nd(const Value& x, const Value& index, const Value& values,
                          std::string_view reduce = "none");

struct RecurrentOptions {
  std::optional<Value> input_bias{};
  std::optional<Value> hidden_bias{};
  std::optional<Value> hidden{};     ///< the first state, [B,H]; by default zeros
  std::optional<Value> lengths{};    ///< [B]. Past its length a sequence gives zeros.
  std::optional<Value> cell{};       ///< for lstm
  std::optional<Value> peepholes{};  ///< for lstm: [3H], of the input, forget and output gates
  bool reverse = false;
  bool reset_first = false;  ///< for gru: resets the state before it is multiplied by its weights
  /// Replace tanh for rnn; sigmoid and tanh for gru; sigmoid, tanh and tanh for lstm.
  std::vector<std::function<Value(const Value&)>> activations{};
};
struct Recurrent {
  Value outputs;  ///< [T,B,H]
  Value hidden;
  Value cell{};  ///< for lstm
};
// One layer in one direction, unrolled. `x` is [T,B,I], `w` is [gates * H, I] and `r` is
// [gates * H, H], with the gates in PyTorch's order.
KBAY_API Recurrent rnn(const Value& x, const Value& w, const Value& r,
                       const RecurrentOptions& options = {});
KBAY_API Recurrent gru(const Value& x, const Value& w, const Value& r,
                       const RecurrentOptions& options = {});
KBAY_API Recurrent lstm(const Value& x, const Value& w, const Value& r,
                        const RecurrentOptions& options = {});

struct DftOptions {
  std::int64_t axis = -2;
  std::optional<std::int64_t> size{};  ///< the signal is cut or padded to this
  bool inverse = false;
  bool onesided = false;  ///< the signal is real, and its spectrum has size / 2 + 1 bins
};
/// The last axis of `x` and of the result has a real number, or a real and an imaginary part.
KBAY_API Value dft(const Value& x, const DftOptions& options = {});
/// From [B, samples, 1 or 2] to [B, frames, bins, 2]. Frames are not centred.
KBAY_API Value stft(const Value& x, std::int64_t n_fft, std::int64_t hop_length,
                    const std::optional<Value>& window = {}, bool onesided = true);

/// round(x / scale) + zero_point, saturated to the integer `dtype`. The operands are broadcast.
KBAY_API Value quantize(const Value& x, const Value& scale, const Value& zero_point, DType dtype);
/// (x - zero_point) * scale, in the dtype of `scale`.
KBAY_API Value dequantize(const Value& x, const Value& scale, const Value& zero_point = 0);

}  // namespace kbay
