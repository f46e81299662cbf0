// cpu/pool: max_pool2d and avg_pool2d, a piece of one row of results at a time.
#include <cmath>
#include <cstring>
#include <ops/image.hpp>

#include "engines.hpp"
#include "loops.hpp"

namespace kbay::cpu {
namespace {

constexpr Index kTile = 1024;

/// A tile is several pixels by several channels if the input is channels-last, and else one
/// channel.
class Pool : public sdk::Kernel {
 public:
  explicit Pool(const kbay_step& step)
      : Pool(sdk::Graph(*step.graph), kernels_for(*step.target), *step.target->host) {}

  void run(const kbay_run& run) const override {
    partition_.run([&](Index first, Index last, int) {
      for (Index unit = first; unit < last;) {
        const Index down = unit % y_.shape[2];
        const Index channel = unit / y_.shape[2] % channel_tiles_ * tile_channels_;
        const Index image = unit / y_.shape[2] / channel_tiles_;
        const Plane plane{sdk::address(run.buffers[x_id_]) +
                              (image * x_.strides[0] + channel * x_.strides[1]) * element_,
                          sdk::address(run.buffers[y_id_]) +
                              (image * y_.strides[0] + channel * y_.strides[1]) * element_,
                          std::min(tile_channels_, y_.shape[1] - channel)};
        const Index rows = std::min(last - unit, y_.shape[2] - down);
        run_rows(plane, {down, down + rows});
        unit += rows;
      }
      if (streams_) finish_streaming_();
    });
  }

 private:
  /// A range of channels of one image.
  struct Plane {
    const char* from;
    char* to;
    Index channels;
  };
  struct Range {
    Index first = 0;
    Index last = 0;
  };
  struct Tile {
    Index down;
    Index across;
    Index pixels;
    Index channels;
  };

  Pool(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host)
      : op_(graph),
        x_(graph.input(0)),
        y_(graph.output(0)),
        x_id_(graph.node(0).inputs[0]),
        y_id_(graph.node(0).outputs[0]),
        element_(sdk::size_of(x_.dtype)),
        load_(kernels.load(x_.dtype)),
        store_(kernels.store(x_.dtype)),
        combine_(kernels.map(op_.averages ? "add" : "maximum", KBAY_F32)),
        finish_streaming_(kernels.finish_streaming),
        streams_(exceeds_l3((sdk::element_count(x_) + sdk::element_count(y_)) * element_)),
        tile_channels_(x_.strides[1] == 1 ? std::min(x_.shape[1], kTile) : 1),
        channel_tiles_(ceil_div(x_.shape[1], tile_channels_)),
        partition_(y_.shape[0] * channel_tiles_ * y_.shape[2],
                   2 * op_.window.taps() * y_.shape[3] * tile_channels_, host) {
    const int adjacent = tile_channels_ > 1 ? 1 : 3;
    if (x_.dtype != KBAY_F32 || y_.strides[adjacent] != 1 || op_.window.taps() > kTile) return;
    inside_ = kernels.pool(op_.averages,
                           x_.strides[adjacent] * (adjacent == 3 ? op_.window.stride[1] : 1));
    if (inside_ == nullptr) return;
    const sdk::Window& window = op_.window;
    for (int side = 0; side < 2; ++side) {
      const Index reach = (window.kernel[side] - 1) * window.dilation[side] + 1;
      const Index room = x_.shape[2 + side] + window.padding[side] - reach;
      inner_[side].last =
          room < 0 ? 0 : std::min(room / window.stride[side] + 1, y_.shape[2 + side]);
      inner_[side].first =
          std::min(ceil_div(window.padding[side], window.stride[side]), inner_[side].last);
    }
    for (Index tap = 0; tap < window.taps(); ++tap)
      taps_.push_back(tap / window.kernel[1] * window.dilation[0] * x_.strides[2] +
                      tap % window.kernel[1] * window.dilation[1] * x_.strides[3]);
  }

  void run_rows(const Plane& plane, Range rows) const {
    const Range inner{std::max(rows.first, inner_[0].first), std::min(rows.last, inner_[0].last)};
    if (inner.first < inner.last && inner_[1].first < inner_[1].last) run_inside(plane, inner);
    for (Index down = rows.first; down < rows.last; ++down) {
      const Range done = down >= inner.first && down < inner.last ? inner_[1] : Range{};
      run_pixels(plane, down, {0, done.first});
      run_pixels(plane, down, {done.last, y_.shape[3]});
    }
  }

  void run_inside(const Plane& plane, Range rows) const {
    const sdk::Window& window = op_.window;
    const Index down_step = std::max<Index>(window.stride[0] * x_.strides[2], 1);
    const Index ahead = round_up(kPrefetchBytes / 4, down_step);
    const Index across = inner_[1].first;
    const Index pixels = inner_[1].last - across;
    for (Index down = rows.first; down < rows.last; ++down) {
      float* const results =
          reinterpret_cast<float*>(plane.to) + down * y_.strides[2] + across * y_.strides[3];
      const float* const corner = reinterpret_cast<const float*>(plane.from) +
                                  (down * window.stride[0] - window.padding[0]) * x_.strides[2] +
                                  (across * window.stride[1] - window.padding[1]) * x_.strides[3];
      if (tile_channels_ == 1)
        return inside_({results, corner, taps_.data(), std::ssize(taps_), pixels,
                        rows.last - rows.first, y_.strides[2], window.stride[0] * x_.strides[2],
                        ahead, streams_});
      inside_({results, corner, taps_.data(), std::ssize(taps_), plane.channels, pixels,
               y_.strides[3], window.stride[1] * x_.strides[3], ahead, streams_});
    }
  }

  void run_pixels(const Plane& plane, Index down, Range pixels) const {
    for (Index across = pixels.first; across < pixels.last; across += kTile / tile_channels_)
      run_tile(
          plane.from, plane.to + down * y_.strides[2] * element_,
          {down, across, std::min(kTile / tile_channels_, pixels.last - across), plane.channels});
  }

  [[nodiscard]] static Block block_of(Index pixels, Index channels, Index pixel_stride,
                                      Index channel_stride) {
    return channels == 1 ? Block{1, pixels, 0, pixel_stride}
                         : Block{pixels, channels, pixel_stride, channel_stride};
  }

  /// The number of taps along one axis that count toward an average's divisor.
  [[nodiscard]] Index counted(int side, Index position) const {
    const sdk::Window& window = op_.window;
    const Index margin = op_.counts_padding ? window.padding[side] : 0;
    const Index start = position * window.stride[side] - window.padding[side];
    return std::min(start + window.kernel[side], x_.shape[2 + side] + margin) -
           std::max(start, -margin);
  }

  void run_tile(const char* from, char* to, const Tile& tile) const {
    const sdk::Window& window = op_.window;
    const Index step = window.stride[1];
    float totals[kTile];
    float taps[kTile];
    std::fill_n(totals, tile.pixels * tile.channels, op_.averages ? 0 : -HUGE_VALF);
    for (Index tap = 0; tap < window.taps(); ++tap) {
      const Index row = tile.down * window.stride[0] - window.padding[0] +
                        tap / window.kernel[1] * window.dilation[0];
      const Index column =
          tile.across * step - window.padding[1] + tap % window.kernel[1] * window.dilation[1];
      const Index first = column < 0 ? ceil_div(-column, step) : 0;
      const Index last = std::min(tile.pixels, ceil_div(x_.shape[3] - column, step));
      if (row < 0 || row >= x_.shape[2] || first >= last) continue;
      const Block block =
          block_of(last - first, tile.channels, step * x_.strides[3], x_.strides[1]);
      load_(taps, block.cols,
            from + (row * x_.strides[2] + (column + first * step) * x_.strides[3]) * element_,
            block);
      float* const part = totals + first * tile.channels;
      combine_(part, part, taps, taps, block.rows * block.cols);
    }
    for (Index pixel = 0; op_.averages && pixel < tile.pixels; ++pixel) {
      const auto count =
          static_cast<float>(counted(0, tile.down) * counted(1, tile.across + pixel));
      for (float& total : std::span(totals + pixel * tile.channels, tile.channels)) total /= count;
    }
    const Block block = block_of(tile.pixels, tile.channels, y_.strides[3], y_.strides[1]);
    store_(to + tile.across * y_.strides[3] * element_, totals, block.cols, block);
  }

  sdk::Pooling op_;
  kbay_tensor x_;
  kbay_tensor y_;
  int x_id_;
  int y_id_;
  Index element_;
  Load load_;
  Store store_;
  Map combine_;
  void (*finish_streaming_)();
  bool streams_;
  Index tile_channels_;
  Index channel_tiles_;
  WorkPartition partition_;
  // The fast path for windows that do not touch the padding. Null if the layout does not allow it.
  PoolRun inside_ = nullptr;
  Range inner_[2];
  std::vector<Index> taps_;
};

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (const char* obstacle = sdk::Pooling::obstacle(graph)) return proposal.decline(obstacle);
  if (graph.input(0).dtype == KBAY_F64) return proposal.decline("it takes f32 and the half types");
  proposal.offer({.seconds = sdk::estimate_seconds(graph, {0}, 0, *proposal.target.device)});
}

}  // namespace

const sdk::Engine kPool{"pool", propose, sdk::build<Pool>};

}  // namespace kbay::cpu
