// Convolution and pooling, as loops over every position of the window.
#include <cmath>

#include "arrays.hpp"

namespace kbay::reference {
namespace {

Reals transposed(const double* matrix, Index rows, Index columns) {
  Reals result(rows * columns);
  for (Index i = 0; i < rows * columns; ++i) result[i % columns * rows + i / columns] = matrix[i];
  return result;
}

/// Maps a window's taps to the pixels of one channel of an image.
class Taps {
 public:
  Taps(const Call& call, const kbay_tensor& image, Integers kernel)
      : image_(image),
        kernel_(std::move(kernel)),
        stride_(call.attributes.at("stride")),
        padding_(call.attributes.at("padding")),
        dilation_(call.attributes.contains("dilation") ? call.attributes.at("dilation")
                                                       : Integers{1, 1}) {}

  [[nodiscard]] Index count() const { return kernel_[0] * kernel_[1]; }

  /// Calls `visit(tap, pixel)` for one window position. `pixel` is kPadding inside the padding, and
  /// taps beyond the padding are skipped.
  template <class Visit>
  void for_each(Index down, Index across, Visit visit) const {
    for (Index tap = 0; tap < count(); ++tap) {
      const Index row = down * stride_[0] - padding_[0] + tap / kernel_[1] * dilation_[0];
      const Index column = across * stride_[1] - padding_[1] + tap % kernel_[1] * dilation_[1];
      const Index height = image_.shape[2];
      const Index width = image_.shape[3];
      if (row >= height + padding_[0] || column >= width + padding_[1]) continue;
      const bool inside = row >= 0 && row < height && column >= 0 && column < width;
      visit(tap, inside ? row * width + column : kPadding);
    }
  }

  static constexpr Index kPadding = -1;

 private:
  const kbay_tensor& image_;
  Integers kernel_;
  Integers stride_;
  Integers padding_;
  Integers dilation_;
};

}  // namespace

// With p as the im2col matrix of x, y = w @ p, and the gradients follow from that product.
void convolution(const Call& call) {
  const bool for_input = call.op == "conv2d_input_grad";
  const bool for_weights = call.op == "conv2d_weight_grad";
  const Operand& result = call.outputs[0];
  const Operand& x = for_input ? result : call.inputs[0];
  const Operand& w = for_weights ? result : call.inputs[1];
  const Operand& y = for_input ? call.inputs[0] : (for_weights ? call.inputs[1] : result);
  const auto values_of = [&](const Operand& operand) {
    return &operand == &result ? Reals(sdk::element_count(operand.tensor)) : operand.read<double>();
  };
  Reals xs = values_of(x);
  Reals ws = values_of(w);
  Reals ys = values_of(y);

  const Taps taps(call, x.tensor, {w.tensor.shape[2], w.tensor.shape[3]});
  const Index groups = call.attributes.at("groups")[0];
  const Index outputs = w.tensor.shape[0] / groups;
  const Index channels = w.tensor.shape[1];
  const Index pixels = x.tensor.shape[2] * x.tensor.shape[3];
  const Index depth = channels * taps.count();
  const Index across = y.tensor.shape[3];
  const Index positions = y.tensor.shape[2] * across;
  for (Index part = 0; part < x.tensor.shape[0] * groups; ++part) {
    Reals patches(depth * positions);
    const auto for_each_pixel = [&](auto visit) {
      for (Index i = 0; i < channels * positions; ++i) {
        const Index channel = i / positions;
        const Index position = i % positions;
        taps.for_each(position / across, position % across, [&](Index tap, Index pixel) {
          if (pixel != Taps::kPadding)
            visit(patches[(channel * taps.count() + tap) * positions + position],
                  xs[(part * channels + channel) * pixels + pixel]);
        });
      }
    };
    double* weights = ws.data() + part % groups * outputs * depth;
    double* planes = ys.data() + part * outputs * positions;
    if (for_input) {
      add_product(patches.data(), transposed(weights, outputs, depth).data(), planes, depth,
                  outputs, positions);
      for_each_pixel([](double entry, double& pixel) { pixel += entry; });
      continue;
    }
    for_each_pixel([](double& entry, double pixel) { entry = pixel; });
    if (for_weights) {
      add_product(weights, planes, transposed(patches.data(), depth, positions).data(), outputs,
                  positions, depth);
    } else {
      add_product(planes, weights, patches.data(), outputs, depth, positions);
    }
  }
  result.write(for_input ? xs : (for_weights ? ws : ys));
}

void pooling(const Call& call) {
  const kbay_tensor& image = call.inputs[0].tensor;
  const kbay_tensor& result = call.outputs[0].tensor;
  const Taps taps(call, image, call.attributes.at("kernel_size"));
  const bool averages = call.op == "avg_pool2d";
  const bool counts_padding = averages && call.attributes.at("count_include_pad")[0] != 0;
  const Index positions = result.shape[2] * result.shape[3];
  const Reals x = call.inputs[0].read<double>();
  Reals y(sdk::element_count(result));
  for (Index i = 0; i < std::ssize(y); ++i) {
    const double* plane = &x[i / positions * image.shape[2] * image.shape[3]];
    double largest = -HUGE_VAL;
    long double total = 0;
    Index count = 0;
    taps.for_each(i % positions / result.shape[3], i % result.shape[3], [&](Index, Index pixel) {
      if (pixel != Taps::kPadding || counts_padding) ++count;
      if (pixel == Taps::kPadding) return;
      total += plane[pixel];
      if (plane[pixel] > largest || std::isnan(plane[pixel])) largest = plane[pixel];
    });
    y[i] = averages ? static_cast<double>(total / count) : largest;
  }
  call.outputs[0].write(y);
}

}  // namespace kbay::reference
