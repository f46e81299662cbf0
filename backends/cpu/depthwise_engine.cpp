// cpu/depthwise: convolution with one or a few channels per group, and both of its gradients. All
// three sum products of two tensors' pixels, and differ only in which pixels they pair. The forward
// op and the input gradient take any pointwise chain as their epilogue.
#include <numeric>

#include "engines.hpp"
#include "patches.hpp"

namespace kbay::cpu {
namespace {

using Kind = sdk::Convolution::Kind;

/// The pixel pairing that both kernels below use. a and b are the node's two inputs.
class Pairing {
 public:
  Pairing(const sdk::Graph& graph, const Kernels& kernels)
      : op(graph),
        a(graph.input(0, 0)),
        b(as_read(graph.input(0, 1), outputs_last(graph, graph.node(0).inputs[1]))),
        result(graph.output(0)),
        channels(a.shape[1]),
        group(graph.tensor(op.w).shape[1]),
        element(sdk::size_of(a.dtype)),
        lane(sdk::size_of(compute_dtype_of(a.dtype))),
        a_id_(graph.node(0).inputs[0]),
        b_id_(graph.node(0).inputs[1]),
        sum_(kernels.depthwise(a.dtype)) {
    for (const int side : {0, 1}) pair_up(graph, side);
  }

  /// Computes one row of results from one image of a and, for the weight gradient, one image of b.
  void sum(const kbay_run& run, Index image, PixelPairs down, Index first, Index length,
           char* lanes, const char* destination = nullptr) const {
    const bool for_weights = op.kind == Kind::weight_grad;
    sum_({lanes,
          sdk::address(run.buffers[a_id_]) + image * a.strides[0] * element,
          sdk::address(run.buffers[b_id_]) + (for_weights ? image * b.strides[0] * element : 0),
          channels,
          down,
          &pairs[1][first],
          length,
          {a_steps[0], a_steps[1]},
          {b_steps[0], b_steps[1]},
          for_weights
              ? DepthwiseLine::weight_gradient
              : (op.kind == Kind::forward ? DepthwiseLine::forward : DepthwiseLine::input_gradient),
          group,
          for_weights ? op.window.taps() * channels : b.strides[1],
          a.strides[2],
          reinterpret_cast<std::uintptr_t>(destination)});
  }

  sdk::Convolution op;
  kbay_tensor a;
  kbay_tensor b;
  kbay_tensor result;
  Index channels;
  Index group;  ///< channels per group
  Index element;
  Index lane;
  std::vector<PixelPairs> pairs[2];  ///< per result coordinate: [0] for height, [1] for width
  Index a_steps[2] = {};
  Index b_steps[2] = {};

 private:
  // Fills pairs[side] with the pixel that each tap reads at each window position, skipping padding.
  void pair_up(const sdk::Graph& graph, int side) {
    const int axis = 2 + side;
    pairs[side].resize(result.shape[axis]);
    for (Index position = 0; position < graph.tensor(op.y).shape[axis]; ++position) {
      for (Index tap = 0; tap < op.window.kernel[side]; ++tap) {
        const Index pixel = position * op.window.stride[side] - op.window.padding[side] +
                            tap * op.window.dilation[side];
        if (pixel < 0 || pixel >= graph.tensor(op.x).shape[axis]) continue;
        PixelPairs& own =
            pairs[side][op.kind == Kind::forward ? position
                                                 : (op.kind == Kind::input_grad ? pixel : tap)];
        const Index in_a = (op.kind == Kind::input_grad ? position : pixel) * a.strides[axis];
        const Index in_b = (op.kind == Kind::weight_grad ? position : tap) * b.strides[axis];
        if (own.count == 0) own = {in_a, in_b};
        if (++own.count != 2) continue;
        a_steps[side] = in_a - own.a;
        b_steps[side] = in_b - own.b;
      }
    }
  }

  int a_id_;
  int b_id_;
  Depthwise sum_;
};

/// The forward op or the input gradient. The unit of work is one row of the result.
class Lines : public sdk::Kernel {
 public:
  Lines(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host)
      : in_(graph, kernels),
        weights_(graph.input(0, 1)),
        epilogue_(graph, 1, graph.node_count(), kernels, graph.node(0).outputs[0], -1),
        pixels_(std::min(std::max(l1_bytes() / 2 / in_.lane / in_.channels, kFewestPixels),
                         in_.result.shape[3])),
        sums_bytes_(round_up(pixels_ * in_.channels * in_.lane, KBAY_BUFFER_ALIGNMENT)),
        scratch_bytes_(sums_bytes_ + epilogue_.reserve(Program::kTile)),
        partition_(in_.result.shape[0] * in_.result.shape[2],
                   in_.result.shape[3] * in_.channels * in_.group * in_.op.window.taps(), host) {
    for (const Program::Operand& operand : epilogue_.operands())
      operands_.push_back(graph.tensor(operand.tensor));
    prefetches_ = sdk::element_count(in_.a) * in_.element > l2_bytes();
  }

  [[nodiscard]] Index workspace_bytes() const override {
    return partition_.workers() * scratch_bytes_;
  }

  void pack(int, kbay_buffer original, kbay_buffer packed, kbay_stream) const override {
    reorder_weights(weights_, sdk::address(original), in_.b, sdk::address(packed));
  }

  void run(const kbay_run& run) const override {
    const Index height = in_.result.shape[2];
    const Index width = in_.result.shape[3];
    partition_.run([&](Index first, Index last, int worker) {
      char* const sums = sdk::address(run.workspace) + worker * scratch_bytes_;
      Cursor cursors[Program::kMaxOperands];
      point_at(run, {}, cursors);
      epilogue_.start(cursors, sums + sums_bytes_);
      for (Index line = first; line < last; ++line) {
        for (Index column = 0; column < width; column += pixels_) {
          const Index count = std::min(pixels_, width - column);
          cursors[0] = {sums, in_.channels, 1};
          point_at(run, {line / height, 0, line % height, column}, cursors);
          in_.sum(run, line / height, in_.pairs[0][line % height], column, count, sums,
                  prefetches_ ? cursors[operands_.size() - 1].data : nullptr);
          epilogue_.run_block(cursors, count, in_.channels, sums + sums_bytes_);
        }
      }
    });
  }

 private:
  static constexpr Index kFewestPixels = 7;  // enough to share the loads of the weights

  void point_at(const kbay_run& run, const std::array<Index, 4>& corner, Cursor* cursors) const {
    for (std::size_t i = 1; i < operands_.size(); ++i) {
      const Index* step = operands_[i].strides;
      const Index offset = std::inner_product(corner.begin(), corner.end(), step, Index{0});
      cursors[i] = {sdk::address(run.buffers[epilogue_.operands()[i].tensor]) +
                        offset * sdk::size_of(operands_[i].dtype),
                    step[3], step[1]};
    }
  }

  Pairing in_;
  kbay_tensor weights_;  // before they are packed
  Program epilogue_;
  std::vector<kbay_tensor> operands_;  // the epilogue's operands
  Index pixels_;                       // pixels per tile
  Index sums_bytes_;
  Index scratch_bytes_;
  WorkPartition partition_;
  bool prefetches_ = false;
};

/// The weight gradient. The rows of dy are partitioned by shape alone, so the summation order does
/// not depend on the thread count.
class Filters : public sdk::Kernel {
 public:
  Filters(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host)
      : in_(graph, kernels),
        add_(kernels.map("add", compute_dtype_of(in_.a.dtype))),
        store_(kernels.store(in_.a.dtype)),
        lines_(in_.b.shape[0] * in_.b.shape[2]),
        parts_(std::min(lines_, kMostParts)),
        sums_(in_.group * in_.op.window.taps() * in_.channels),
        part_bytes_(round_up(sums_ * in_.lane, KBAY_BUFFER_ALIGNMENT)),
        partition_(parts_, lines_ / parts_ * in_.b.shape[3] * sums_, host) {}

  [[nodiscard]] Index workspace_bytes() const override { return parts_ * part_bytes_; }

  void run(const kbay_run& run) const override {
    char* const total = sdk::address(run.workspace);
    partition_.run([&](Index first, Index last, int) {
      for (Index part = first; part < last; ++part) {
        char* const sums = total + part * part_bytes_;
        std::fill_n(sums, part_bytes_, 0);
        for (Index line = lines_ * part / parts_; line < lines_ * (part + 1) / parts_; ++line)
          add_line(run, line / in_.b.shape[2], line % in_.b.shape[2], sums);
      }
    });
    for (Index part = 1; part < parts_; ++part)
      add_(total, total, total + part * part_bytes_, total, sums_);
    const kbay_tensor& dw = in_.result;
    for (Index row = 0; row < in_.group * dw.shape[2]; ++row) {
      const Index offset = row / dw.shape[2] * dw.strides[1] + row % dw.shape[2] * dw.strides[2];
      store_(sdk::address(run.buffers[in_.op.w]) + offset * in_.element,
             total + row * dw.shape[3] * in_.channels * in_.lane, in_.channels,
             {dw.shape[3], in_.channels, dw.strides[3], dw.strides[0]});
    }
  }

 private:
  static constexpr Index kMostParts = 32;

  void add_line(const kbay_run& run, Index image, Index position, char* sums) const {
    const sdk::Window& window = in_.op.window;
    for (Index tap = 0; tap < window.kernel[0]; ++tap) {
      const Index row = position * window.stride[0] - window.padding[0] + tap * window.dilation[0];
      if (row < 0 || row >= in_.a.shape[2]) continue;
      in_.sum(run, image, {row * in_.a.strides[2], position * in_.b.strides[2], 1}, 0,
              window.kernel[1], sums + tap * window.kernel[1] * in_.channels * in_.lane);
    }
  }

  Pairing in_;
  Map add_;
  Store store_;
  Index lines_;
  Index parts_;
  Index sums_;
  Index part_bytes_;
  WorkPartition partition_;
};

void propose(const sdk::Proposal& proposal) {
  constexpr Index kLongestSum = 1024;  // sums are not chunked, so more could exceed the tolerance
  const sdk::Graph& graph = proposal.graph;
  if (!sdk::Convolution::is_at(graph, 0)) return proposal.decline("it runs convolution");
  const sdk::Convolution op(graph);
  const kbay_tensor& w = graph.tensor(op.w);
  const kbay_tensor& y = graph.tensor(op.y);
  const bool for_weights = op.kind == Kind::weight_grad;
  const Kernels& kernels = kernels_for(proposal.target);
  const Index group = w.shape[1];
  if (op.groups == 1 || w.shape[0] != op.groups * group || sdk::element_count(y) == 0 ||
      (group & (group - 1)) != 0 ||
      group * sdk::size_of(compute_dtype_of(w.dtype)) > kernels.vector_bytes)
    return proposal.decline(
        "it needs groups with as many outputs as inputs: a power of two, up to a vector");
  if ((for_weights ? y.shape[3] : group * op.window.taps()) > kLongestSum ||
      graph.node(0).inputs[0] == graph.node(0).inputs[1])
    return proposal.decline(
        "it needs two different operands, and sums of up to 1024 terms in a row");

  sdk::Offer offer;
  if (!for_weights)
    offer.nodes = sdk::fusable_nodes(
        graph, [&](int node) { return Program::supports(graph, node, kernels); });
  // Each FMA needs two loads, so the kernel reaches half of the peak rate.
  offer.seconds =
      sdk::estimate_seconds(graph, offer.nodes, 2 * op.flops(graph), *proposal.target.device);
  for (const int id : sdk::inputs(graph.node(0))) {
    if (graph.tensor(id).strides[id == op.w ? 0 : 1] == 1) continue;
    id == op.w ? ask_for_weights(outputs_last(graph, id), "hwio", proposal, offer)
               : ask_for(sdk::channels_last(graph, id), proposal, offer);
  }
  proposal.offer(offer);
}

std::unique_ptr<sdk::Kernel> build(const kbay_step& step) {
  const sdk::Graph graph(*step.graph);
  const Kernels& kernels = kernels_for(*step.target);
  if (sdk::Convolution(graph).kind == Kind::weight_grad)
    return std::make_unique<Filters>(graph, kernels, *step.target->host);
  return std::make_unique<Lines>(graph, kernels, *step.target->host);
}

}  // namespace

const sdk::Engine kDepthwise{"depthwise", propose, build};

}  // namespace kbay::cpu
