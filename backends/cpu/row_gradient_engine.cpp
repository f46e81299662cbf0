// cpu/row_gradients: the gradients of the norms and of cross-entropy, a row at a time.
#include "base/subnormals.hpp"
#include "engines.hpp"
#include "line.hpp"
#include "short_softmax.hpp"

namespace kbay::cpu {
namespace {

constexpr Index kWorkPerElement = 12;
constexpr Index kRowsOfScratch = 4;

/// The order of RowGradient::strides_along.
enum Role : std::size_t { kX, kDy, kDx, kOther };

template <class T>
class RowGradients : public sdk::Kernel {
 public:
  explicit RowGradients(const kbay_step& step)
      : RowGradients(sdk::Graph(*step.graph), kernels_for(*step.target), *step.target->host) {}

  [[nodiscard]] Index workspace_bytes() const override {
    return (partition_.workers() * kRowsOfScratch + 1) * pitch_ * Index{sizeof(T)};
  }

  void run(const kbay_run& run) const override {
    auto* const shared = sdk::address<T>(run.workspace);
    const T* const scale = scale_.read(run, 0, shared);
    // The gradients of unlikely classes would be subnormal, and slow down the following matmuls.
    const auto mode = detail::SubnormalMode::flushing_results(scale == nullptr);
    partition_.run([&](Index first, Index last, int worker) {
      T* const scratch = shared + (1 + worker * kRowsOfScratch) * pitch_;
      for (Index row = first; row < last; ++row) {
        const T* const x = x_.read(run, offset_at(loops_, row, kX), scratch);
        T* const dx = dx_.room(run, offset_at(loops_, row, kDx), scratch + pitch_);
        if (scale != nullptr) {
          of_norm(run, row, x, scale, dx, scratch + 2 * pitch_);
        } else if constexpr (std::is_same_v<T, float>) {
          of_loss(run, row, x, dx);
        }
        dx_.write(run, offset_at(loops_, row, kDx), dx);
      }
    });
  }

 private:
  RowGradients(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host)
      : op_(graph),
        passes_(kernels.rows()),
        norms_(norms_of<T>(kernels)),
        count_(graph.output(0).shape[op_.axis]),
        pitch_(round_up(count_, 64)),
        loops_(loops_over_rows(graph, op_)),
        x_(graph, op_.x, op_.axis, kernels),
        dx_(graph, op_.dx, op_.axis, kernels),
        dy_(graph, op_.ids == sdk::kAbsent ? op_.dy : sdk::kAbsent, op_.axis, kernels),
        terms_(graph, op_.terms, op_.axis, kernels),
        scale_(graph, op_.scale, 0, kernels),
        partition_(iterations(loops_), count_ * kWorkPerElement, host) {}

  void of_norm(const kbay_run& run, Index row, const T* x, const T* scale, T* dx,
               T* scratch) const {
    const T* const dy = dy_.read(run, offset_at(loops_, row, kDy), scratch);
    T* const terms = terms_.room(run, offset_at(loops_, row, kOther), scratch + pitch_);
    norms_.normalize_back(dx, terms, dy, x, count_, scale, op_.eps,
                          op_.kind == sdk::RowOp::Kind::layer_norm);
    terms_.write(run, offset_at(loops_, row, kOther), terms);
  }

  void of_loss(const kbay_run& run, Index row, const float* logits, float* dx) const {
    const Index id = sdk::address<Index>(run.buffers[op_.ids])[offset_at(loops_, row, kOther)];
    if (id == op_.ignore_index || id < 0 || id >= count_) {
      if (id != op_.ignore_index) report_bad_index(run);
      std::fill_n(dx, count_, 0.0F);
      return;
    }
    const float dy = sdk::address<float>(run.buffers[op_.dy])[offset_at(loops_, row, kDy)];
    const double total =
        passes_.exponentiate(dx, logits, count_, passes_.largest(logits, count_, nullptr), nullptr);
    const auto own = static_cast<float>((dx[id] / total - 1) * dy);
    passes_.affine(dx, dx, count_, 0, static_cast<float>(dy / total), 0, nullptr);
    dx[id] = own;
  }

  sdk::RowGradient op_;
  RowKernels passes_;
  NormKernels<T> norms_;
  Index count_;
  Index pitch_;
  std::vector<Loop> loops_;
  Line<T> x_;
  Line<T> dx_;
  Line<T> dy_;
  Line<T> terms_;
  Line<T> scale_;
  WorkPartition partition_;
};

std::unique_ptr<sdk::Kernel> build(const kbay_step& step) {
  const sdk::Graph graph(*step.graph);
  if (is_short_softmax(graph)) return build_short_softmax(step);
  return graph.output(0).dtype == KBAY_F64 ? sdk::build<RowGradients<double>>(step)
                                           : sdk::build<RowGradients<float>>(step);
}

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (!sdk::RowGradient::is_at(graph, 0) ||
      (graph.output(0).dtype == KBAY_F64 && graph.op(0) == "cross_entropy_grad"))
    return proposal.decline(
        "it runs the gradients of the norms, and of cross-entropy on f32 and the half types");
  const sdk::RowGradient op(graph);
  const kbay_tensor& x = graph.tensor(op.x);
  const double slowdown = x.strides[op.axis] == 1 || is_short_softmax(graph) ? 1 : 16;
  const double flops = slowdown * kWorkPerElement * static_cast<double>(sdk::element_count(x));
  proposal.offer({.seconds = sdk::estimate_seconds(graph, {0}, flops, *proposal.target.device),
                  .notes = op.ids == sdk::kAbsent ? 0U : unsigned{KBAY_NOTE_MAY_FAULT}});
}

}  // namespace

const sdk::Engine kRowGradients{"row_gradients", propose, build};

}  // namespace kbay::cpu
