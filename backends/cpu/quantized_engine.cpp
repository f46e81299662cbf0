// cpu/quantized: products with block-quantized weights, with any pointwise chain as the epilogue;
// and their dequantization.
#include <cstring>
#include <ops/knobs.hpp>
#include <utility>

#include "base/block_format.hpp"
#include "block_epilogue.hpp"
#include "engines.hpp"
#include "loops.hpp"
#include "units/unit.hpp"

namespace kbay::cpu {
namespace {

using detail::BlockTraits;
constexpr Index kGroup = detail::kInt8Group;

/// A row of bytes, in place if it is contiguous, and else copied to `copy`.
const std::uint8_t* contiguous(const char* row, Index count, Index stride,
                               std::vector<std::uint8_t>& copy) {
  if (stride == 1) return reinterpret_cast<const std::uint8_t*>(row);
  copy.resize(count);
  for (Index i = 0; i < count; ++i) copy[i] = row[i * stride];
  return copy.data();
}

class Dequantize : public sdk::Kernel {
 public:
  Dequantize(const sdk::Graph& graph, const BlockTraits& format, const kbay_host& host)
      : host_(host),
        format_(format),
        from_(graph.node(0).inputs[0]),
        to_(graph.node(0).outputs[0]) {
    const kbay_tensor& bytes = graph.input(0);
    const kbay_tensor& values = graph.output(0);
    for (int axis = 0; axis < bytes.rank; ++axis)
      blocks_.push_back({bytes.shape[axis], {bytes.strides[axis], values.strides[axis]}});
    Loop& row = blocks_.back();
    steps_ = row.strides;
    row = {row.size / format.bytes, {steps_[0] * format.bytes, steps_[1] * format.elements}};
    blocks_ = merged(blocks_);
  }

  void run(const kbay_run& run) const override {
    WorkPartition(iterations(blocks_), 16 * Index{format_.elements}, host_)
        .run([&](Index first, Index last, int) {
          std::vector<std::uint8_t> copy;
          for (Index block = first; block < last; ++block) {
            const std::uint8_t* const bytes =
                contiguous(sdk::address(run.buffers[from_]) + offset_at(blocks_, block, 0),
                           format_.bytes, steps_[0], copy);
            float* const values =
                sdk::address<float>(run.buffers[to_]) + offset_at(blocks_, block, 1);
            for (int i = 0; i < format_.elements; ++i)
              values[i * steps_[1]] = format_.decode(bytes, i);
          }
        });
  }

 private:
  const kbay_host& host_;
  const BlockTraits& format_;
  int from_;
  int to_;
  std::vector<Loop> blocks_;
  std::vector<Index> steps_;
};

Index strip_bytes(const kbay_tensor& w, const Kernels& kernels) {
  return w.shape[1] * kernels.vector_bytes / 4;
}

/// A task is a block of rows by a few strips of the weights. Its sums go through the epilogue.
class Matmul : public sdk::Kernel {
 public:
  Matmul(const sdk::Graph& graph, const BlockTraits& format, bool rounds, const kbay_target& target)
      : host_(*target.host),
        kernels_(kernels_for(target)),
        blocks_(kernels_.blocks(format.format, has_byte_dot(kernels_))),
        matrix_(kernels_.matrix(KBAY_F32)),
        format_(format),
        rounds_(rounds),
        ids_{graph.node(0).inputs[0], graph.node(0).inputs[1]},
        x_(graph.input(0, 0)),
        w_(graph.input(0, 1)),
        rows_(x_.shape[0]),
        groups_(x_.shape[1] / kGroup),
        task_cols_(std::max<Index>(matrix_.panel_cols, 32)),
        task_rows_(std::clamp<Index>(rows_, 1, rounds ? 32 : 256)),
        // With few rows, the expanded weights are read too seldom to pay for L2.
        slice_(rows_ <= 4 && !is_deterministic(target) ? 2 : 8),
        epilogue_(graph, kernels_, task_rows_ * task_cols_),
        tasks_(ceil_div(rows_, task_rows_) * ceil_div(w_.shape[0], task_cols_),
               (task_rows_ + 1) * task_cols_ * (groups_ + 1) * 4, host_) {
    const auto take = [&](Index bytes) {
      return std::exchange(scratch_bytes_, scratch_bytes_ + round_up(bytes, KBAY_BUFFER_ALIGNMENT));
    };
    take(task_rows_ * task_cols_ * 4);
    registers_at_ = take(epilogue_.scratch_bytes());
    expanded_at_ = take(rounds ? 0 : slice_ * kGroup * task_cols_ * 4);
    strips_at_ = take(is_packed() ? 0 : task_cols_ * w_.shape[1]);
  }

  [[nodiscard]] Index workspace_bytes() const override {
    return tasks_.workers() * scratch_bytes_ +
           (rounds_ ? rows_ * groups_ * Index{sizeof(Int8Group)} : 0);
  }

  void pack(int, kbay_buffer original, kbay_buffer packed, kbay_stream) const override {
    sdk::parallel_for(host_, ceil_div(w_.shape[0], task_cols_), [&](Index task, int) {
      pack_strips(sdk::address(packed) + task * task_cols_ * w_.shape[1], sdk::address(original),
                  task * task_cols_);
    });
  }

  void run(const kbay_run& run) const override {
    char* const workspace = sdk::address(run.workspace);
    auto* const rounded =
        reinterpret_cast<Int8Group*>(workspace + tasks_.workers() * scratch_bytes_);
    if (rounds_) round_rows(rounded, sdk::address<float>(run.buffers[ids_[0]]));
    const Index row_blocks = ceil_div(rows_, task_rows_);
    tasks_.run([&](Index first, Index last, int worker) {
      char* const scratch = workspace + worker * scratch_bytes_;
      for (Index task = first; task < last; ++task)
        run_task(run, rounded, task % row_blocks * task_rows_, task / row_blocks * task_cols_,
                 scratch, task == first);
    });
  }

 private:
  [[nodiscard]] bool is_packed() const { return (w_.flags & KBAY_TENSOR_PACKED) != 0; }

  /// Packs one task's rows of the weights. Lanes beyond the last row are zeros.
  void pack_strips(char* strips, const char* weights, Index first) const {
    const Index count = std::min(task_cols_, w_.shape[0] - first);
    if (count % matrix_.vector != 0)
      std::memset(strips, 0, round_up(count, matrix_.vector) * w_.shape[1]);
    std::vector<std::uint8_t> copy;
    for (Index row = 0; row < count; ++row)
      blocks_.pack_row(
          strips + row / matrix_.vector * strip_bytes(w_, kernels_), row % matrix_.vector,
          contiguous(weights + (first + row) * w_.strides[0], w_.shape[1], w_.strides[1], copy),
          w_.shape[1] / format_.bytes);
  }

  void round_rows(Int8Group* rounded, const float* x) const {
    WorkPartition(rows_, groups_ * kGroup * 4, host_).run([&](Index first, Index last, int) {
      for (Index row = first; row < last; ++row) {
        const Index start = row / task_rows_ * task_rows_;
        blocks_.round(rounded + start * groups_ + row - start, std::min(task_rows_, rows_ - start),
                      x + row * x_.strides[0], groups_);
      }
    });
  }

  void run_task(const kbay_run& run, const Int8Group* rounded, Index row, Index col, char* scratch,
                bool is_first) const {
    const Index rows = std::min(task_rows_, rows_ - row);
    const Index cols = std::min(task_cols_, w_.shape[0] - col);
    const char* const weights = sdk::address(run.buffers[ids_[1]]);
    const char* const strips = is_packed() ? weights + col * w_.shape[1] : scratch + strips_at_;
    if (!is_packed() && (is_first || row == 0)) pack_strips(scratch + strips_at_, weights, col);
    auto* const sums = reinterpret_cast<float*>(scratch);
    if (rounds_) {
      for (Index lane = 0; lane < cols; lane += matrix_.vector)
        blocks_.multiply(sums + lane, task_cols_, strips + lane * w_.shape[1],
                         rounded + row * groups_, rows, groups_);
    } else {
      multiply_expanded(sums, sdk::address<float>(run.buffers[ids_[0]]) + row * x_.strides[0],
                        strips, rows, cols, reinterpret_cast<float*>(scratch + expanded_at_));
    }
    epilogue_.run(run, {row, col, rows, cols}, {scratch, task_cols_, 1}, scratch + registers_at_,
                  is_first);
  }

  /// Expands one slice of K at a time into the GEMM microkernel's panels.
  void multiply_expanded(float* sums, const float* x, const char* strips, Index rows, Index cols,
                         float* panels) const {
    const Index width = matrix_.panel_cols;
    for (Index group = 0; group == 0 || group < groups_; group += slice_) {
      const Index depth = std::min(slice_, groups_ - group) * kGroup;
      for (Index lane = 0; lane < cols; lane += matrix_.vector)
        blocks_.dequantize(panels + lane / width * width * depth + lane % width, width,
                           strips + lane * w_.shape[1], group, depth / kGroup);
      matrix_.multiply({rows, round_up(cols, matrix_.vector), depth, x + group * kGroup,
                        x_.strides[0], 1, panels, width, width * depth, sums, task_cols_,
                        group > 0});
    }
  }

  const kbay_host& host_;
  const Kernels& kernels_;
  BlockKernels blocks_;
  MatrixKernels matrix_;
  const BlockTraits& format_;
  bool rounds_;
  int ids_[2];
  kbay_tensor x_;
  kbay_tensor w_;
  Index rows_;
  Index groups_;
  Index task_cols_;
  Index task_rows_;
  Index slice_;  // in groups
  BlockEpilogue epilogue_;
  WorkPartition tasks_;
  // A thread's scratch memory starts with the sums.
  Index registers_at_ = 0;
  Index expanded_at_ = 0;
  Index strips_at_ = 0;
  Index scratch_bytes_ = 0;
};

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  const BlockTraits* const format = detail::block_format_of(graph.op(0));
  if (format == nullptr || !graph.understands(0, {}) || graph.output(0).dtype != KBAY_F32)
    return proposal.decline(
        "it runs f32 products with quantized weights, and their dequantization");
  if (graph.op(0) == format->dequantize) return proposal.offer_nodes({0});
  const Kernels& kernels = kernels_for(proposal.target);
  const kbay_tensor& x = graph.input(0, 0);
  const kbay_tensor& w = graph.input(0, 1);
  sdk::Offer offer{.nodes = sdk::fusable_nodes(
                       graph, [&](int node) { return Program::supports(graph, node, kernels); })};
  if (x.strides[1] != 1) offer.layouts.push_back(sdk::dense_layout(graph, graph.node(0).inputs[0]));
  if (sdk::element_count(w) > 0 && sdk::may_pack(graph, offer.nodes, graph.node(0).inputs[1]))
    offer.layouts.push_back(
        {.tensor = graph.node(0).inputs[1],
         .packed_format = std::string(format->name) + "-strips-" + kernels.name,
         .packed_bytes = ceil_div(w.shape[0], kernels.vector_bytes / 4) * strip_bytes(w, kernels),
         .packed_rank = 2});
  const double flops =
      2 * static_cast<double>(sdk::element_count(x)) * static_cast<double>(w.shape[0]);
  offer.seconds = sdk::estimate_seconds(graph, offer.nodes, flops, *proposal.target.device);
  proposal.offer(offer);
  if ((proposal.target.policy & KBAY_POLICY_ALLOW_INT8) == 0 ||
      kernels.blocks(format->format, has_byte_dot(kernels)).multiply == nullptr)
    return;
  offer.seconds = sdk::estimate_seconds(graph, offer.nodes, flops / 3, *proposal.target.device);
  offer.notes = KBAY_NOTE_INT8 | KBAY_NOTE_INEXACT_SPECIALS;
  offer.knobs = "int8=1";
  proposal.offer(offer);
}

std::unique_ptr<sdk::Kernel> build(const kbay_step& step) {
  const sdk::Graph graph(*step.graph);
  const BlockTraits& format = *detail::block_format_of(graph.op(0));
  if (graph.op(0) == format.dequantize)
    return std::make_unique<Dequantize>(graph, format, *step.target->host);
  return std::make_unique<Matmul>(graph, format, sdk::read_knobs(step.knobs).contains("int8"),
                                  *step.target);
}

}  // namespace

const sdk::Engine kQuantized{"quantized", propose, build};

}  // namespace kbay::cpu
