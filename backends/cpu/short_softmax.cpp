#include "short_softmax.hpp"

#include "base/subnormals.hpp"
#include "line.hpp"

namespace kbay::cpu {
namespace {

constexpr Index kLongestLastAxis = 40;
constexpr Index kLongest = 96;
constexpr Index kColumns = 64;

/// A block of rows is transposed into `values`, so that each is a column there.
class ShortSoftmax : public sdk::Kernel {
 public:
  template <class Op>
  ShortSoftmax(const sdk::Graph& graph, const Op& op, const std::array<int, 4>& tensors,
               const kbay_target& target)
      : host_(*target.host),
        kind_(op.kind),
        ignore_index_(op.ignore_index),
        tensors_(tensors),
        count_(graph.tensor(op.x).shape[op.axis]),
        along_(op.strides_along(graph, op.axis)),
        outer_(loops_over_rows(graph, op)),
        inner_{1, std::vector<Index>(along_.size())},
        result_(tensors[kDy] == sdk::kAbsent ? 1 : 2),
        bytes_{sdk::size_of(graph.tensor(op.x).dtype),
               sdk::size_of(graph.tensor(tensors[kResult]).dtype)},
        load_(kernels_for(target).load(graph.tensor(op.x).dtype)),
        store_(kernels_for(target).store(graph.tensor(tensors[kResult]).dtype)),
        softmax_(kernels_for(target).rows().softmax_of_columns) {
    if (outer_.empty()) return;
    inner_ = outer_.back();
    outer_.pop_back();
  }

  void run(const kbay_run& run) const override {
    const bool is_log = kind_ != Kind::softmax && tensors_[kDy] == sdk::kAbsent;
    // Subnormal probabilities would slow down the steps that follow.
    const auto mode = detail::SubnormalMode::flushing_results(!is_log);
    const Index blocks = ceil_div(inner_.size, kColumns);
    WorkPartition(iterations(outer_) * blocks, 8 * count_ * std::min(inner_.size, kColumns), host_)
        .run([&](Index first, Index last, int) {
          alignas(kCacheLine) float values[kLongest * kColumns];
          std::fill_n(values, count_ * kColumns, 0.0F);
          for (Index unit = first; unit < last; ++unit) {
            const Index start = unit % blocks * kColumns;
            const Index cols = std::min(kColumns, inner_.size - start);
            const auto offset = [&](std::size_t side) {
              return offset_at(outer_, unit / blocks, side) + start * inner_.strides[side];
            };
            const auto block = [&](std::size_t side) {
              return Block{count_, cols, along_[side], inner_.strides[side]};
            };
            load_(values, kColumns, sdk::address(run.buffers[tensors_[kX]]) + offset(0) * bytes_[0],
                  block(0));
            softmax_(values, kColumns, count_, cols, is_log);
            char* const result =
                sdk::address(run.buffers[tensors_[kResult]]) + offset(result_) * bytes_[1];
            if (kind_ == Kind::cross_entropy) {
              const Index* const ids =
                  sdk::address<Index>(run.buffers[tensors_[kIds]]) + offset(result_ + 1);
              if (is_log) {
                pick_losses(run, reinterpret_cast<float*>(result), values, ids, cols);
                continue;
              }
              differentiate(run, values,
                            sdk::address<float>(run.buffers[tensors_[kDy]]) + offset(1), ids, cols);
            }
            store_(result, values, kColumns, block(result_));
          }
        });
  }

 private:
  using Kind = sdk::RowOp::Kind;
  enum Role { kX, kResult, kIds, kDy };

  /// A column's class, or -1 if it does not count.
  [[nodiscard]] Index class_of(const kbay_run& run, const Index* ids, Index col) const {
    const Index id = ids[col * inner_.strides.back()];
    const bool is_valid = id >= 0 && id < count_;
    if (id != ignore_index_ && !is_valid) report_bad_index(run);
    return id != ignore_index_ && is_valid ? id : -1;
  }

  void pick_losses(const kbay_run& run, float* losses, const float* logs, const Index* ids,
                   Index cols) const {
    for (Index col = 0; col < cols; ++col) {
      const Index id = class_of(run, ids, col);
      losses[col * inner_.strides[result_]] = id < 0 ? 0 : 0 - logs[id * kColumns + col];
    }
  }

  void differentiate(const kbay_run& run, float* values, const float* dy, const Index* ids,
                     Index cols) const {
    float factors[kColumns] = {};
    for (Index col = 0; col < cols; ++col) {
      if (const Index id = class_of(run, ids, col); id >= 0) {
        values[id * kColumns + col] -= 1;
        factors[col] = dy[col * inner_.strides[1]];
      } else {
        for (Index row = 0; row < count_; ++row) values[row * kColumns + col] = 0;
      }
    }
    for (Index row = 0; row < count_; ++row) {
      for (Index col = 0; col < kColumns; ++col) values[row * kColumns + col] *= factors[col];
    }
  }

  const kbay_host& host_;
  Kind kind_;
  Index ignore_index_;
  std::array<int, 4> tensors_;  // by Role
  Index count_;
  std::vector<Index> along_;
  std::vector<Loop> outer_;
  Loop inner_;
  std::size_t result_;  // its place among the strides, after which come those of the ids
  Index bytes_[2];      // of an element of x and of the result
  Load load_;
  Store store_;
  decltype(RowKernels::softmax_of_columns) softmax_;
};

}  // namespace

bool is_short_softmax(const sdk::Graph& graph) {
  if (graph.op(0).find("norm") != std::string_view::npos) return false;
  const kbay_tensor& x = graph.input(0, graph.op(0).ends_with("_grad") ? 1 : 0);
  const Index axis = sdk::attribute(graph.node(0), "axis")[0];
  return x.shape[axis] > 0 && x.shape[axis] <= (axis == x.rank - 1 ? kLongestLastAxis : kLongest);
}

std::unique_ptr<sdk::Kernel> build_short_softmax(const kbay_step& step) {
  const sdk::Graph graph(*step.graph);
  if (sdk::RowGradient::is_at(graph, 0)) {
    const sdk::RowGradient op(graph);
    return std::make_unique<ShortSoftmax>(graph, op, std::array{op.x, op.dx, op.ids, op.dy},
                                          *step.target);
  }
  const sdk::RowOp op(graph);
  return std::make_unique<ShortSoftmax>(
      graph, op, std::array{op.x, op.result, op.ids, sdk::kAbsent}, *step.target);
}

}  // namespace kbay::cpu
