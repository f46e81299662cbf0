// cpu/pool_gradient: the gradients of max_pool2d and avg_pool2d. A task takes one vector of an
// image's channels, and works on channels-last copies, so that any layout is vectorized.
#include <ops/image.hpp>

#include "engines.hpp"
#include "loops.hpp"

namespace kbay::cpu {
namespace {

class PoolGradient : public sdk::Kernel {
 public:
  explicit PoolGradient(const kbay_step& step)
      : PoolGradient(sdk::Graph(*step.graph), kernels_for(*step.target), *step.target->host) {}

  [[nodiscard]] Index workspace_bytes() const override {
    return partition_.workers() * scratch_floats() * Index{sizeof(float)};
  }

  void run(const kbay_run& run) const override {
    partition_.run([&](Index first, Index last, int worker) {
      float* const dx = sdk::address<float>(run.workspace) + worker * scratch_floats();
      float* const x = dx + floats_of(dx_);
      float* const dy = x + floats_of(dx_);
      for (Index unit = first; unit < last; ++unit) {
        const auto load_into = [&](float* to, const Image& image) {
          each_row(run, image, unit, [&](Index offset, const char* row, const Block& block) {
            if (block.cols < lanes_) std::fill_n(to + offset, block.rows * lanes_, 0.0F);
            load_(to + offset, lanes_, row, block);
          });
        };
        load_into(dy, dy_);
        if (averages_) {
          for (Index i = 0; i < std::ssize(divisors_); ++i) {
            for (float& slope : std::span(dy + i * lanes_, lanes_)) slope /= divisors_[i];
          }
        } else {
          load_into(x, x_);
        }
        std::fill_n(dx, floats_of(dx_), 0.0F);
        pass_({dx,
               dy,
               averages_ ? nullptr : x,
               dx_.tensor.shape[3],
               {taps_[0].data(), taps_[1].data()},
               {dy_.tensor.shape[2], dy_.tensor.shape[3]},
               {window_.dilation[0], window_.dilation[1]}});
        each_row(run, dx_, unit, [&](Index offset, char* row, const Block& block) {
          store_(row, dx + offset, lanes_, block);
        });
      }
    });
  }

 private:
  struct Image {
    int id;
    kbay_tensor tensor;
  };

  PoolGradient(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host)
      : averages_(graph.op(0) == "avg_pool2d_grad"),
        window_(graph.node(0), sdk::pair_attribute(graph.node(0), "kernel_size")),
        dy_{graph.node(0).inputs[0], graph.input(0, 0)},
        x_{graph.node(0).inputs[1], graph.input(0, 1)},
        dx_{graph.node(0).outputs[0], graph.output(0)},
        lanes_(kernels.vector_bytes / Index{sizeof(float)}),
        vectors_(ceil_div(dx_.tensor.shape[1], lanes_)),
        load_(kernels.load(dx_.tensor.dtype)),
        store_(kernels.store(dx_.tensor.dtype)),
        pass_(kernels.pool_gradient),
        partition_(dx_.tensor.shape[0] * vectors_, floats_of(dy_) * window_.taps(), host) {
    const bool counts_padding =
        averages_ && sdk::attribute(graph.node(0), "count_include_pad")[0] != 0;
    std::vector<Index> counted[2];
    for (const int side : {0, 1}) {
      const Index size = dx_.tensor.shape[2 + side];
      const Index step = window_.dilation[side];
      for (Index position = 0; position < dy_.tensor.shape[2 + side]; ++position) {
        const Index start = position * window_.stride[side] - window_.padding[side];
        const Index skipped = start < 0 ? ceil_div(-start, step) : 0;
        const Index within = std::min(window_.kernel[side], ceil_div(size - start, step));
        taps_[side].push_back({start + skipped * step, within - skipped});
        counted[side].push_back(
            counts_padding ? std::min(window_.kernel[side], size + window_.padding[side] - start)
                           : within - skipped);
      }
    }
    if (!averages_) return;
    for (const Index rows : counted[0]) {
      for (const Index columns : counted[1])
        divisors_.push_back(static_cast<float>(rows * columns));
    }
  }

  [[nodiscard]] Index floats_of(const Image& image) const {
    return image.tensor.shape[2] * image.tensor.shape[3] * lanes_;
  }
  [[nodiscard]] Index scratch_floats() const { return 2 * floats_of(dx_) + floats_of(dy_); }

  /// Calls `body(offset in the copy, address, block)` for each row of pixels, or once if they are
  /// evenly spaced.
  template <class Body>
  void each_row(const kbay_run& run, const Image& image, Index unit, Body body) const {
    const kbay_tensor& tensor = image.tensor;
    const Index channel = unit % vectors_ * lanes_;
    const Index height =
        tensor.strides[2] == tensor.shape[3] * tensor.strides[3] ? tensor.shape[2] : 1;
    for (Index row = 0; row < tensor.shape[2]; row += height) {
      const Index offset = unit / vectors_ * tensor.strides[0] + channel * tensor.strides[1] +
                           row * tensor.strides[2];
      body(row * tensor.shape[3] * lanes_,
           sdk::address(run.buffers[image.id]) + offset * sdk::size_of(tensor.dtype),
           Block{height * tensor.shape[3], std::min(lanes_, tensor.shape[1] - channel),
                 tensor.strides[3], tensor.strides[1]});
    }
  }

  bool averages_;
  sdk::Window window_;
  Image dy_;
  Image x_;
  Image dx_;
  Index lanes_;
  Index vectors_;  // of channels, in an image
  Load load_;
  Store store_;
  void (*pass_)(const PoolGradientPlane&);
  WorkPartition partition_;
  std::vector<PoolGradientPlane::Taps> taps_[2];
  std::vector<float> divisors_;
};

void propose(const sdk::Proposal& proposal) {
  constexpr Index kMostTaps = 128;  // a longer sum could exceed the error tolerance
  const sdk::Graph& graph = proposal.graph;
  if (!graph.matches(
          0, {"max_pool2d_grad", "avg_pool2d_grad"},
          {"kernel_size", "stride", "padding", "dilation", "ceil_mode", "count_include_pad"}) ||
      compute_dtype_of(graph.input(0).dtype) != KBAY_F32)
    return proposal.decline("it runs the gradients of pooling on f32 and the half types");
  const sdk::Window window(graph.node(0), sdk::pair_attribute(graph.node(0), "kernel_size"));
  if (ceil_div(window.kernel[0] * window.dilation[0], window.stride[0]) >
          kMostTaps / ceil_div(window.kernel[1] * window.dilation[1], window.stride[1]) ||
      window.taps() > 1 << 24)
    return proposal.decline("a pixel is in too many windows");
  proposal.offer_nodes({0});
}

}  // namespace

const sdk::Engine kPoolGradient{"pool_gradient", propose, sdk::build<PoolGradient>};

}  // namespace kbay::cpu
