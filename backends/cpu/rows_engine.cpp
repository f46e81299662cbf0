// cpu/rows: softmax, the norms and cross-entropy, with each row read from memory once.
#include <cmath>
#include <ops/sequence.hpp>

#include "base/subnormals.hpp"
#include "engines.hpp"
#include "line.hpp"
#include "short_softmax.hpp"

namespace kbay::cpu {
namespace {

using Kind = sdk::RowOp::Kind;
constexpr Index kWorkPerElement = 8;

template <class T>
class Rows : public sdk::Kernel {
 public:
  explicit Rows(const kbay_step& step) : Rows(sdk::Graph(*step.graph), *step.target) {}

  [[nodiscard]] Index workspace_bytes() const override {
    return (partition_.workers() + (op_.scale == sdk::kAbsent ? 0 : 2)) * pitch_ * Index{sizeof(T)};
  }

  void run(const kbay_run& run) const override {
    auto* const scratch = sdk::address<T>(run.workspace);
    T* const shared = scratch + partition_.workers() * pitch_;
    const T* scale = scale_.read(run, 0, shared);
    const T* bias = bias_.read(run, 0, shared + pitch_);
    // Subnormal probabilities would slow down this step and the matmul that follows it.
    const auto mode = detail::SubnormalMode::flushing_results(op_.kind == Kind::softmax);
    partition_.run([&](Index first, Index last, int worker) {
      for (Index row = first; row < last; ++row)
        run_row(run, row, scale, bias, scratch + worker * pitch_);
      if (is_dram_bound_) kernels_.finish_streaming();
    });
  }

 private:
  static constexpr bool kIsF32 = std::is_same_v<T, float>;

  Rows(const sdk::Graph& graph, const kbay_target& target)
      : op_(graph),
        kernels_(kernels_for(target)),
        passes_(kernels_.rows()),
        norms_(norms_of<T>(kernels_)),
        count_(graph.input(0).shape[op_.axis]),
        pitch_(round_up(count_, 64)),
        loops_(loops_over_rows(graph, op_)),
        x_(graph, op_.x, op_.axis, kernels_),
        result_(graph, op_.ids == sdk::kAbsent ? op_.result : sdk::kAbsent, op_.axis, kernels_),
        scale_(graph, op_.scale, 0, kernels_),
        bias_(graph, op_.bias, 0, kernels_),
        partition_(iterations(loops_), count_ * kWorkPerElement, *target.host),
        is_dram_bound_(exceeds_l3(2 * sdk::element_count(graph.input(0)) *
                                  sdk::size_of(graph.input(0).dtype))),
        vectors_(ceil_div(count_ * Index{sizeof(T)}, kernels_.vector_bytes) *
                 (op_.kind == Kind::cross_entropy || op_.kind == Kind::rms_norm ? 2 : 3)) {}

  void run_row(const kbay_run& run, Index row, const T* scale, const T* bias, T* scratch) const {
    const T* in = x_.read(run, offset_at(loops_, row, 0), scratch);
    const Index place = offset_at(loops_, row, 1);
    MemoryHints far;
    MemoryHints* const hints = is_dram_bound_ ? &far : nullptr;
    if (is_dram_bound_)
      far = x_.fetching(run, offset_at(loops_, std::min(row + 1, iterations(loops_) - 1), 0),
                        vectors_);
    if constexpr (kIsF32) {
      if (op_.kind == Kind::cross_entropy) {
        sdk::address<float>(run.buffers[op_.result])[place] = loss(run, row, in, hints);
        return;
      }
    }
    T* const out = result_.room(run, place, scratch);
    far.streams = is_dram_bound_ && result_.is_plain() && out != in &&
                  (reinterpret_cast<std::uintptr_t>(out) | count_ * sizeof(T)) % kCacheLine == 0;
    if (scale != nullptr) {
      norms_.normalize(out, in, count_, scale, bias, op_.eps, op_.kind == Kind::layer_norm, hints);
    } else if constexpr (kIsF32) {
      softmax(out, in, far.streams ? scratch : out, hints);
    }
    result_.write(run, place, out, is_dram_bound_);
  }

  void softmax(float* out, const float* in, float* terms, MemoryHints* hints) const {
    const float largest = passes_.largest(in, count_, hints);
    if (op_.kind == Kind::softmax) {
      const double total = passes_.exponentiate(terms, in, count_, largest, hints);
      passes_.affine(out, terms, count_, 0, static_cast<float>(1 / total), 0, hints);
    } else {
      const double total = passes_.exponentiate(nullptr, in, count_, largest, hints);
      passes_.affine(out, in, count_, largest, 1, static_cast<float>(-std::log(total)), hints);
    }
  }

  [[nodiscard]] float loss(const kbay_run& run, Index row, const float* logits,
                           MemoryHints* hints) const {
    const Index id = sdk::address<Index>(run.buffers[op_.ids])[offset_at(loops_, row, 2)];
    if (id == op_.ignore_index) return 0;
    if (id < 0 || id >= count_) {
      report_bad_index(run);
      return 0;
    }
    const float largest = passes_.largest(logits, count_, hints);
    return static_cast<float>(
        std::log(passes_.exponentiate(nullptr, logits, count_, largest, hints)) -
        (double{logits[id]} - largest));
  }

  sdk::RowOp op_;
  const Kernels& kernels_;
  RowKernels passes_;
  NormKernels<T> norms_;
  Index count_;
  Index pitch_;
  std::vector<Loop> loops_;
  Line<T> x_;
  Line<T> result_;
  Line<T> scale_;
  Line<T> bias_;
  WorkPartition partition_;
  bool is_dram_bound_;
  Index vectors_;  // vector iterations over all passes of one row
};

std::unique_ptr<sdk::Kernel> build(const kbay_step& step) {
  const sdk::Graph graph(*step.graph);
  if (is_short_softmax(graph)) return build_short_softmax(step);
  return graph.output(0).dtype == KBAY_F64 ? sdk::build<Rows<double>>(step)
                                           : sdk::build<Rows<float>>(step);
}

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (!sdk::RowOp::is_at(graph, 0) ||
      (graph.input(0).dtype == KBAY_F64 && !graph.op(0).ends_with("norm")))
    return proposal.decline(
        "it runs the norms, and softmax and cross-entropy on f32 and the half types");
  const sdk::RowOp op(graph);
  const kbay_tensor& x = graph.input(0);
  // A strided element costs as much to load as a whole vector.
  const double slowdown = x.strides[op.axis] == 1 || is_short_softmax(graph) ? 1 : 16;
  const double flops = slowdown * kWorkPerElement * static_cast<double>(sdk::element_count(x));
  const sdk::Nodes nodes = sdk::RowOp::with_cast(graph);
  proposal.offer({.nodes = nodes,
                  .seconds = sdk::estimate_seconds(graph, nodes, flops, *proposal.target.device),
                  .notes = op.ids == sdk::kAbsent ? 0U : unsigned{KBAY_NOTE_MAY_FAULT}});
}

}  // namespace

const sdk::Engine kRows{"rows", propose, build};

}  // namespace kbay::cpu
