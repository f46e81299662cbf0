// cpu/conv_gradient: the input and weight gradients of conv2d, as implicit GEMMs. Groups run one
// after another.
#include <deque>
#include <numeric>

#include "engines.hpp"
#include "gemm.hpp"
#include "patches.hpp"

namespace kbay::cpu {
namespace {

using Kind = sdk::Convolution::Kind;

/// Rounds a size up, so that the next part of the workspace stays aligned.
Index room_for(Index bytes) { return round_up(bytes, KBAY_BUFFER_ALIGNMENT); }

/// The input pixels along one axis whose coordinate modulo the stride is `first`. The same filter
/// taps touch all of them, so their gradient is a stride-1 convolution of dy with those taps alone.
struct Phase {
  Phase(const sdk::Window& window, int side, Index first, Index size)
      : pixels(ceil_div(size - first, window.stride[side])) {
    const Index stride = window.stride[side];
    for (Index tap = window.kernel[side]; tap-- > 0;) {
      const Index reach = first + window.padding[side] - tap * window.dilation[side];
      if (reach % stride != 0) continue;
      if (taps.empty()) padding = -reach / stride;
      taps.push_back(tap);
    }
    dilation = window.dilation[side] / std::gcd(stride, window.dilation[side]);
  }

  Index pixels;
  std::vector<Index> taps;  ///< in the order in which they are applied to dy
  Index padding = 0;
  Index dilation;
};

Index phases_along(const sdk::Graph& graph, const sdk::Convolution& op, int side) {
  return std::min(op.window.stride[side], graph.tensor(op.x).shape[2 + side]);
}

class InputGradient : public sdk::Kernel {
 public:
  InputGradient(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host)
      : op_(graph),
        dx_(graph.tensor(op_.x)),
        w_(graph.tensor(op_.w)),
        dy_(graph.tensor(op_.y)),
        host_(host),
        store_(kernels.store(dx_.dtype)),
        outputs_(w_.shape[0] / op_.groups),
        channels_(w_.shape[1]),
        element_(sdk::size_of(dx_.dtype)),
        lane_(sdk::size_of(compute_dtype_of(dx_.dtype))),
        is_staged_(element_ != lane_ || op_.window.stride != sdk::Pair{1, 1} ||
                   !sdk::has_strides(dx_, sdk::channels_last(graph, op_.x))) {
    for (Index down = 0; down < phases_along(graph, op_, 0); ++down) {
      for (Index across = 0; across < phases_along(graph, op_, 1); ++across)
        add_part(down, across, kernels);
    }
  }

  [[nodiscard]] Index workspace_bytes() const override {
    return packed_bytes_ + stage_bytes_ + scratch_bytes_;
  }

  void run(const kbay_run& run) const override {
    char* const packed = sdk::address(run.workspace);
    char* const stage = packed + packed_bytes_;
    for (Index group = 0; group < op_.groups; ++group) {
      const auto start = [&](int id, Index offset) {
        return sdk::address(run.buffers[id]) + group * offset * element_;
      };
      char* const dx = start(op_.x, channels_ * dx_.strides[1]);
      for (const Part& part : parts_) {
        part.gemm->pack(start(op_.w, outputs_ * w_.strides[0]), packed, part.weight_rows);
        char* const bases[] = {start(op_.y, outputs_ * dy_.strides[1]), packed,
                               is_staged_ ? stage : dx};
        part.gemm->run(bases, stage + stage_bytes_);
        if (is_staged_) scatter(part, stage, dx);
      }
    }
  }

 private:
  /// The GEMM for one pair of a vertical and a horizontal phase.
  struct Part {
    Patches patches;
    Patches::Positions pixels;
    Index first_pixel;  ///< offset in dx
    std::vector<Index> weight_rows{};
    std::optional<Gemm> gemm{};
  };

  void add_part(Index first_row, Index first_column, const Kernels& kernels) {
    const Phase down(op_.window, 0, first_row, dx_.shape[2]);
    const Phase across(op_.window, 1, first_column, dx_.shape[3]);
    sdk::Window window = op_.window;
    window.kernel = {std::ssize(down.taps), std::ssize(across.taps)};
    window.stride = {1, 1};
    window.padding = {down.padding, across.padding};
    window.dilation = {down.dilation, across.dilation};
    const Patches::Positions pixels{down.pixels, across.pixels};
    Part& part =
        parts_.emplace_back(Part{Patches(dy_, window, pixels, op_.groups, kernels), pixels,
                                 first_row * dx_.strides[2] + first_column * dx_.strides[3]});
    for (const Index row : down.taps) {
      for (const Index column : across.taps) {
        for (Index output = 0; output < outputs_; ++output)
          part.weight_rows.push_back(output * w_.strides[0] + row * w_.strides[2] +
                                     column * w_.strides[3]);
      }
    }
    const Index rows = dx_.shape[0] * down.pixels * across.pixels;
    const Index depth = std::ssize(part.weight_rows);
    part.gemm.emplace(GemmProblem{.dtype = dx_.dtype,
                                  .batch = {},
                                  .rows = {rows, {1, 0, is_staged_ ? channels_ : dx_.shape[1]}},
                                  .cols = {channels_, {0, w_.strides[1], 1}},
                                  .depth = {depth, {1, 1}},
                                  .epilogue = {},
                                  .b_is_packed = true,
                                  .gathered = &part.patches},
                      kernels, host_);
    packed_bytes_ =
        std::max(packed_bytes_, room_for(Gemm::packed_bytes(kernels, dx_.dtype, depth, channels_)));
    if (is_staged_) stage_bytes_ = std::max(stage_bytes_, room_for(rows * channels_ * lane_));
    scratch_bytes_ = std::max(scratch_bytes_, part.gemm->workspace_bytes());
  }

  void scatter(const Part& part, const char* stage, char* dx) const {
    const Index length = part.pixels.across * channels_;
    const sdk::Pair& stride = op_.window.stride;
    WorkPartition(dx_.shape[0] * part.pixels.down, length, host_)
        .run([&](Index first, Index last, int) {
          for (Index line = first; line < last; ++line) {
            const Index offset = part.first_pixel + line / part.pixels.down * dx_.strides[0] +
                                 line % part.pixels.down * stride[0] * dx_.strides[2];
            store_(dx + offset * element_, stage + line * length * lane_, channels_,
                   {part.pixels.across, channels_, stride[1] * dx_.strides[3], dx_.strides[1]});
          }
        });
  }

  sdk::Convolution op_;
  kbay_tensor dx_;
  kbay_tensor w_;
  kbay_tensor dy_;
  const kbay_host& host_;
  Store store_;
  Index outputs_;  // outputs_ and channels_ are per group
  Index channels_;
  Index element_;
  Index lane_;
  bool is_staged_;          // results go to the workspace first, and are then scattered to dx
  std::deque<Part> parts_;  // a deque, because each Gemm points at its part's patches
  Index packed_bytes_ = 0;
  Index stage_bytes_ = 0;
  Index scratch_bytes_ = 0;
};

/// Whether the GEMM's result is all of dw, in dw's dtype, so that it needs no staging.
bool writes_weights_directly(const sdk::Convolution& op, kbay_dtype dtype) {
  return op.groups == 1 && dtype == compute_dtype_of(dtype);
}

/// Then the patches are x itself, and dw = transpose(dy) @ x has the usual layout of weights.
bool is_plain_product(const sdk::Convolution& op, kbay_dtype dtype) {
  return writes_weights_directly(op, dtype) && op.window.taps() == 1 &&
         op.window.stride == sdk::Pair{1, 1} && op.window.padding == sdk::Pair{0, 0};
}

/// dw = transpose(patches of x) @ dy. The product has one row per filter tap and input channel.
class WeightGradient : public sdk::Kernel {
 public:
  WeightGradient(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host)
      : op_(graph),
        x_(graph.tensor(op_.x)),
        dw_(graph.tensor(op_.w)),
        dy_(graph.tensor(op_.y)),
        host_(host),
        store_(kernels.store(dw_.dtype)),
        outputs_(dw_.shape[0] / op_.groups),
        channels_(dw_.shape[1]),
        element_(sdk::size_of(dw_.dtype)),
        lane_(sdk::size_of(compute_dtype_of(dw_.dtype))),
        rows_(op_.window.taps() * channels_),
        is_plain_(is_plain_product(op_, dw_.dtype)),
        stage_bytes_(writes_weights_directly(op_, dw_.dtype) ? 0
                                                             : room_for(rows_ * outputs_ * lane_)),
        patches_(x_, op_.window, {dy_.shape[2], dy_.shape[3]}, op_.groups, kernels),
        gemm_(describe(), kernels, host) {}

  [[nodiscard]] Index workspace_bytes() const override {
    return stage_bytes_ + gemm_.workspace_bytes();
  }

  void run(const kbay_run& run) const override {
    char* const stage = sdk::address(run.workspace);
    for (Index group = 0; group < op_.groups; ++group) {
      const auto start = [&](int id, Index offset) {
        return sdk::address(run.buffers[id]) + group * offset * element_;
      };
      char* const dw = start(op_.w, outputs_ * dw_.strides[0]);
      char* bases[] = {start(op_.x, channels_ * x_.strides[1]), start(op_.y, outputs_),
                       stage_bytes_ > 0 ? stage : dw};
      if (is_plain_) std::swap(bases[0], bases[1]);
      gemm_.run(bases, stage + stage_bytes_);
      if (stage_bytes_ == 0) continue;
      WorkPartition(op_.window.taps(), channels_ * outputs_, host_)
          .run([&](Index first, Index last, int) {
            for (Index tap = first; tap < last; ++tap) {
              const Index offset =
                  tap / dw_.shape[3] * dw_.strides[2] + tap % dw_.shape[3] * dw_.strides[3];
              store_(dw + offset * element_, stage + tap * channels_ * outputs_ * lane_, outputs_,
                     {channels_, outputs_, dw_.strides[1], dw_.strides[0]});
            }
          });
    }
  }

 private:
  [[nodiscard]] GemmProblem describe() const {
    const Index pixels = dy_.shape[0] * dy_.shape[2] * dy_.shape[3];
    if (is_plain_) {
      return {.dtype = dw_.dtype,
              .batch = {},
              .rows = {outputs_, {1, 0, channels_}},
              .cols = {channels_, {0, 1, 1}},
              .depth = {pixels, {outputs_, channels_}},
              .epilogue = {}};
    }
    return {.dtype = dw_.dtype,
            .batch = {},
            .rows = {rows_, {1, 0, outputs_}},
            .cols = {outputs_, {0, 1, 1}},
            .depth = {pixels, {0, dy_.shape[1]}},
            .epilogue = {},
            .gathered = &patches_,
            .gathers_transposed = true};
  }

  sdk::Convolution op_;
  kbay_tensor x_;
  kbay_tensor dw_;
  kbay_tensor dy_;  // channels-last
  const kbay_host& host_;
  Store store_;
  Index outputs_;  // outputs_ and channels_ are per group
  Index channels_;
  Index element_;
  Index lane_;
  Index rows_;
  bool is_plain_;
  Index stage_bytes_;
  Patches patches_;
  Gemm gemm_;
};

void propose(const sdk::Proposal& proposal) {
  constexpr Index kMostPhases = 1024;
  const sdk::Graph& graph = proposal.graph;
  if (!sdk::Convolution::is_at(graph, 0) || graph.op(0) == "conv2d")
    return proposal.decline("it runs the gradients of conv2d");
  const sdk::Convolution op(graph);
  const kbay_tensor& w = graph.tensor(op.w);
  const bool for_input = op.kind == Kind::input_grad;
  if (sdk::element_count(graph.tensor(op.y)) == 0) return proposal.decline("dy is empty");
  if (for_input && phases_along(graph, op, 0) * phases_along(graph, op, 1) > kMostPhases)
    return proposal.decline("the stride is too large");

  // Cost model: the result's channels per group are padded to whole vectors.
  const Index useful = for_input ? w.shape[1] : w.shape[0] / op.groups;
  constexpr Index kGatherInChannels = 4;  // a group's cost for gathering patches, in channels
  const Index computed = round_up(useful, kernels_for(proposal.target).matrix(w.dtype).vector) +
                         (op.groups > 1 ? kGatherInChannels : 0);
  sdk::Offer offer{
      .seconds = sdk::estimate_seconds(
          graph, {0}, op.flops(graph) * static_cast<double>(computed) / static_cast<double>(useful),
          *proposal.target.device)};
  ask_for(sdk::channels_last(graph, op.y), proposal, offer);
  if (!for_input) {
    if (op.x != op.y) ask_for(sdk::channels_last(graph, op.x), proposal, offer);
    ask_for(
        is_plain_product(op, w.dtype) ? sdk::channels_last(graph, op.w) : outputs_last(graph, op.w),
        proposal, offer);
  }
  proposal.offer(offer);
}

std::unique_ptr<sdk::Kernel> build(const kbay_step& step) {
  const sdk::Graph graph(*step.graph);
  const Kernels& kernels = kernels_for(*step.target);
  if (sdk::Convolution(graph).kind == Kind::input_grad)
    return std::make_unique<InputGradient>(graph, kernels, *step.target->host);
  return std::make_unique<WeightGradient>(graph, kernels, *step.target->host);
}

}  // namespace

const sdk::Engine kConvGradient{"conv_gradient", propose, build};

}  // namespace kbay::cpu
