// cpu/winograd: 3x3 convolution by Winograd's F(2x2, 3x3). A 2x2 output tile takes 16
// multiplications per pair of channels instead of 36. Larger tiles would lose too much accuracy.
#include <cmath>
#include <ops/image.hpp>

#include "engines.hpp"
#include "program.hpp"

namespace kbay::cpu {
namespace {

constexpr Index kPlanes = 16;
constexpr Index kChannelStep = 16;     // a whole number of vectors on every instruction set
constexpr Index kFewestChannels = 32;  // with fewer, the transforms cost more than they save
constexpr Index kSlice = 256;          // channels per partial sum, which bounds the rounding error
constexpr Index kBlockOutputs = 128;   // this and kSlice define the packed format

Index tiles_of(const kbay_tensor& y) {
  return y.shape[0] * ceil_div(y.shape[2], 2) * ceil_div(y.shape[3], 2);
}

/// Each task runs the input transform, the GEMMs and the output transform for a block of tiles and
/// a block of output channels. Weights are packed in reading order: output block, plane, K slice,
/// panel.
class Winograd : public sdk::Kernel {
 public:
  explicit Winograd(const kbay_step& step)
      : Winograd(sdk::Graph(*step.graph), kernels_for(*step.target), *step.target->host) {}

  [[nodiscard]] Index workspace_bytes() const override { return scratch_bytes_ * host_.threads; }

  void pack(int, kbay_buffer original, kbay_buffer packed, kbay_stream) const override {
    const Index panel = matrix_.panel_cols;
    sdk::parallel_for(host_, padded_outputs(outputs_) / panel, [&](Index task, int) {
      for (Index i = 0; i < channels_ * panel; ++i) {
        const Index channel = i / panel;
        const Index output = task * panel + i % panel;
        const auto [place, plane_stride] = packed_place(output, channel);
        transform_filter(output < outputs_ ? sdk::address<float>(original) +
                                                 output * w_.strides[0] + channel * w_.strides[1]
                                           : nullptr,
                         sdk::address<float>(packed) + place, plane_stride);
      }
    });
  }

  void run(const kbay_run& run) const override {
    sdk::parallel_for(host_, tile_blocks_ * ceil_div(outputs_, kBlockOutputs),
                      [&](Index task, int worker) {
                        const Index block = task % tile_blocks_;
                        const Index first = tiles_ * block / tile_blocks_;
                        const Index output = task / tile_blocks_ * kBlockOutputs;
                        const Job job{run,    sdk::address(run.workspace) + worker * scratch_bytes_,
                                      first,  tiles_ * (block + 1) / tile_blocks_ - first,
                                      output, std::min(kBlockOutputs, outputs_ - output)};
                        gather(job);
                        multiply(job);
                        finish(job);
                      });
  }

 private:
  struct Job {
    const kbay_run& run;
    char* scratch;
    Index first_tile;
    Index tiles;
    Index first_output;
    Index outputs;
  };

  /// The coordinates of a tile's top-left output.
  struct Corner {
    Index image;
    Index row;
    Index column;
  };

  Winograd(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host)
      : op_(graph),
        x_(graph.tensor(op_.x)),
        w_(graph.tensor(op_.w)),
        y_(graph.tensor(op_.y)),
        host_(host),
        matrix_(kernels.matrix(KBAY_F32)),
        transforms_(kernels.winograd()),
        epilogue_(graph, 1, graph.node_count(), kernels, op_.y, -1),
        channels_(w_.shape[1]),
        outputs_(w_.shape[0]),
        tiles_(tiles_of(y_)),
        zeros_(channels_) {
    for (const Program::Operand& operand : epilogue_.operands())
      operands_.push_back(graph.tensor(operand.tensor));
    // Weights that do not fit in the cache need more tiles per task to amortize reading them.
    const Index strips =
        kPlanes * channels_ * std::min(outputs_, kBlockOutputs) * Index{sizeof(float)} <=
                l2_bytes() / 2
            ? 3
            : 9;
    const Index output_blocks = ceil_div(outputs_, kBlockOutputs);
    tile_blocks_ = ceil_div(tiles_, strips * matrix_.strip_rows);
    while (tile_blocks_ * output_blocks % host.threads != 0 &&
           tiles_ / (tile_blocks_ + 1) >= 2 * matrix_.strip_rows)
      ++tile_blocks_;

    // An odd number of cache lines per row and per plane avoids cache set conflicts.
    const auto odd_lines = [](Index floats) { return (ceil_div(floats, 16) | 1) * 16; };
    const Index tiles = ceil_div(tiles_, tile_blocks_);
    in_pitch_ = odd_lines(channels_);
    in_plane_ = odd_lines(tiles * in_pitch_);
    out_pitch_ = odd_lines(std::min(outputs_, kBlockOutputs));
    out_plane_ = odd_lines(tiles * out_pitch_);
    registers_offset_ =
        round_up(kPlanes * (in_plane_ + out_plane_) * Index{sizeof(float)}, KBAY_BUFFER_ALIGNMENT);
    scratch_bytes_ = registers_offset_ + epilogue_.reserve(kBlockOutputs);
  }

  [[nodiscard]] Index padded_outputs(Index outputs) const {
    return round_up(outputs, matrix_.panel_cols);
  }

  /// A filter's offset in the first plane of the packed weights, and the stride between planes.
  [[nodiscard]] std::pair<Index, Index> packed_place(Index output, Index channel) const {
    const Index panel = matrix_.panel_cols;
    const Index block = output / kBlockOutputs * kBlockOutputs;
    const Index width = padded_outputs(std::min(kBlockOutputs, outputs_ - block));
    const Index slice = channel / kSlice * kSlice;
    return {block * kPlanes * channels_ + slice * width +
                (output - output % panel - block) * std::min(kSlice, channels_ - slice) +
                (channel - slice) * panel + output % panel,
            channels_ * width};
  }

  /// Recovers an original weight from the packed form. One below the rounding error is returned as
  /// 0.
  [[nodiscard]] float unpacked(const float* packed, Index output, Index channel, Index tap) const {
    constexpr float kFromPlanes[3][4] = {{1, 0, 0, 0}, {0, 1, -1, 0}, {0, 0, 0, 1}};
    const auto [place, plane_stride] = packed_place(output, channel);
    float weight = 0;
    float size = 0;
    for (Index plane = 0; plane < kPlanes; ++plane) {
      const float term = kFromPlanes[tap / 3][plane / 4] * kFromPlanes[tap % 3][plane % 4] *
                         packed[place + plane * plane_stride];
      weight += term;
      size += std::abs(term);
    }
    return std::abs(weight) <= size * 0x1p-22F ? 0 : weight;
  }

  /// The transforms compute inf - inf = NaN for an infinite pixel. Direct convolution would give
  /// the sum of the infinite terms, so recompute that.
  void restore_infinities(const Job& job, const Corner& result, float* sums) const {
    float terms[kBlockOutputs] = {};
    for (Index tap = 0; tap < 9; ++tap) {
      const float* const pixel = pixel_at(job, result, tap / 3, tap % 3);
      for (Index channel = 0; channel < channels_; ++channel) {
        if (std::isnan(pixel[channel])) return;
        if (std::isfinite(pixel[channel])) continue;
        for (Index i = 0; i < job.outputs; ++i) {
          if (!std::isnan(terms[i]))
            terms[i] += pixel[channel] * unpacked(sdk::address<float>(job.run.buffers[op_.w]),
                                                  job.first_output + i, channel, tap);
        }
      }
    }
    if (terms[0] != 0) std::copy_n(terms, job.outputs, sums);
  }

  /// The channels of a pixel in the window of `result`.
  [[nodiscard]] const float* pixel_at(const Job& job, const Corner& result, Index down,
                                      Index across) const {
    const Index row = result.row - op_.window.padding[0] + down;
    const Index column = result.column - op_.window.padding[1] + across;
    if (row < 0 || row >= x_.shape[2] || column < 0 || column >= x_.shape[3]) return zeros_.data();
    return sdk::address<float>(job.run.buffers[op_.x]) + result.image * x_.strides[0] +
           row * x_.strides[2] + column * x_.strides[3];
  }

  /// A null `filter` is treated as zeros.
  void transform_filter(const float* filter, float* planes, Index plane_stride) const {
    const auto spread = [](double a, double b, double c) {
      return std::array{a, (a + b + c) / 2, (a - b + c) / 2, c};
    };
    const auto row = [&](Index down) {
      const auto at = [&](Index across) {
        return filter == nullptr ? 0 : filter[down * w_.strides[2] + across * w_.strides[3]];
      };
      return spread(at(0), at(1), at(2));
    };
    const std::array rows{row(0), row(1), row(2)};
    for (Index across = 0; across < 4; ++across) {
      const std::array column = spread(rows[0][across], rows[1][across], rows[2][across]);
      for (Index down = 0; down < 4; ++down)
        planes[(down * 4 + across) * plane_stride] = static_cast<float>(column[down]);
    }
  }

  [[nodiscard]] Corner corner_of(Index tile) const {
    const Index across = ceil_div(y_.shape[3], 2);
    const Index down = ceil_div(y_.shape[2], 2);
    return {tile / across / down, tile / across % down * 2, tile % across * 2};
  }

  void gather(const Job& job) const {
    for (Index tile = 0; tile < job.tiles; ++tile) {
      const Corner corner = corner_of(job.first_tile + tile);
      const float* pixels[kPlanes];
      for (Index i = 0; i < kPlanes; ++i) pixels[i] = pixel_at(job, corner, i / 4, i % 4);
      transforms_.from_pixels(reinterpret_cast<float*>(job.scratch) + tile * in_pitch_, in_plane_,
                              pixels, channels_);
    }
  }

  void multiply(const Job& job) const {
    auto* const in = reinterpret_cast<float*>(job.scratch);
    const float* weights =
        sdk::address<float>(job.run.buffers[op_.w]) + job.first_output * kPlanes * channels_;
    for (Index plane = 0; plane < kPlanes; ++plane) {
      for (Index k = 0; k < channels_; k += kSlice) {
        const Index depth = std::min(kSlice, channels_ - k);
        const Index floats = depth * padded_outputs(job.outputs);
        PrefetchRange next =
            PrefetchRange::dense(reinterpret_cast<std::uintptr_t>(weights + floats),
                                 floats * Index{sizeof(float)}, depth);
        matrix_.multiply({.rows = job.tiles,
                          .cols = job.outputs,
                          .depth = depth,
                          .a = in + plane * in_plane_ + k,
                          .a_row = in_pitch_,
                          .a_depth = 1,
                          .b = weights,
                          .b_depth = matrix_.panel_cols,
                          .b_panel = matrix_.panel_cols * depth,
                          .c = in + kPlanes * in_plane_ + plane * out_plane_,
                          .c_row = out_pitch_,
                          .accumulate = k > 0,
                          .prefetch_range = &next});
        weights += floats;
      }
    }
  }

  void finish(const Job& job) const {
    const float* const products = reinterpret_cast<const float*>(job.scratch) + kPlanes * in_plane_;
    char* const registers = job.scratch + registers_offset_;
    float sums[4 * kBlockOutputs];
    Cursor cursors[Program::kMaxOperands];
    const auto point_at = [&](const Corner& pixel) {
      for (std::size_t i = 1; i < operands_.size(); ++i) {
        const Index* step = operands_[i].strides;
        const Index offset = pixel.image * step[0] + job.first_output * step[1] +
                             pixel.row * step[2] + pixel.column * step[3];
        cursors[i] = {sdk::address(job.run.buffers[epilogue_.operands()[i].tensor]) +
                          offset * sdk::size_of(operands_[i].dtype),
                      step[3], step[1]};
      }
    };
    point_at({});
    epilogue_.start(cursors, registers);
    for (Index tile = 0; tile < job.tiles; ++tile) {
      transforms_.to_pixels(sums, products + tile * out_pitch_, out_plane_, job.outputs);
      const Corner corner = corner_of(job.first_tile + tile);
      const Index count = std::min<Index>(2, y_.shape[3] - corner.column);
      for (Index down = 0; down < std::min<Index>(2, y_.shape[2] - corner.row); ++down) {
        float* const row = sums + 2 * down * job.outputs;
        for (Index i = 0; i < count; ++i) {
          if (!std::isfinite(row[i * job.outputs]))
            restore_infinities(job, {corner.image, corner.row + down, corner.column + i},
                               row + i * job.outputs);
        }
        cursors[0] = {reinterpret_cast<char*>(row), job.outputs, 1};
        point_at({corner.image, corner.row + down, corner.column});
        epilogue_.run_block(cursors, count, job.outputs, registers);
      }
    }
  }

  sdk::Convolution op_;
  kbay_tensor x_;
  kbay_tensor w_;
  kbay_tensor y_;
  const kbay_host& host_;
  MatrixKernels matrix_;
  WinogradKernels transforms_;
  Program epilogue_;
  std::vector<kbay_tensor> operands_;  // the epilogue's operands
  Index channels_;
  Index outputs_;
  Index tiles_;
  std::vector<float> zeros_;  // read in place of a padding pixel
  Index tile_blocks_ = 1;

  // A thread's scratch holds the input planes and then the product planes. Strides are in floats.
  Index in_pitch_ = 0;
  Index in_plane_ = 0;
  Index out_pitch_ = 0;
  Index out_plane_ = 0;
  Index registers_offset_ = 0;
  Index scratch_bytes_ = 0;
};

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (!sdk::Convolution::is_at(graph, 0) || graph.op(0) != "conv2d")
    return proposal.decline("it runs conv2d");
  const sdk::Convolution op(graph);
  const kbay_tensor& w = graph.tensor(op.w);
  const Kernels& kernels = kernels_for(proposal.target);
  const sdk::Nodes nodes =
      sdk::fusable_nodes(graph, [&](int node) { return Program::supports(graph, node, kernels); });
  constexpr sdk::Pair kOne{1, 1};
  if (w.dtype != KBAY_F32 || op.window.kernel != sdk::Pair{3, 3} || op.window.stride != kOne ||
      op.window.dilation != kOne || op.groups != 1 || !sdk::may_pack(graph, nodes, op.w))
    return proposal.decline(
        "it needs constant 3x3 weights in f32, with no stride, dilation or groups");
  if (w.shape[0] % kChannelStep != 0 || w.shape[1] % kChannelStep != 0 ||
      std::min(w.shape[0], w.shape[1]) < kFewestChannels)
    return proposal.decline("it needs channels in multiples of 16, and at least 32");

  const kbay_device_info& device = *proposal.target.device;
  const Index filters = round_up(w.shape[0], kernels.matrix(KBAY_F32).panel_cols) * w.shape[1];
  const Index packed_bytes = kPlanes * filters * Index{sizeof(float)};
  sdk::Offer offer{.nodes = nodes,
                   .notes = KBAY_NOTE_WINOGRAD,
                   .layouts = {{.tensor = op.w,
                                .packed_format = std::string("winograd-") + kernels.name,
                                .packed_bytes = packed_bytes}}};
  // Transforming one channel costs about as much as this many multiply-adds.
  constexpr Index kTransform = 8;
  const double flops = 2 * static_cast<double>(tiles_of(graph.tensor(op.y)) * kPlanes) *
                       static_cast<double>(filters + kTransform * (w.shape[0] + w.shape[1]));
  const auto more_bytes =
      static_cast<double>(packed_bytes - sdk::element_count(w) * Index{sizeof(float)});
  offer.seconds = sdk::estimate_seconds(graph, offer.nodes, flops, device) +
                  more_bytes / device.bytes_per_second;
  if (graph.tensor(op.x).strides[1] != 1) {
    offer.layouts.push_back(sdk::channels_last(graph, op.x));
    offer.seconds += sdk::copy_seconds(graph.tensor(op.x), device);
  }
  proposal.offer(offer);
}

}  // namespace

const sdk::Engine kWinograd{"winograd", propose, sdk::build<Winograd>};

}  // namespace kbay::cpu
