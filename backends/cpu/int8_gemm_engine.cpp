// cpu/int8_gemm: int8_matmul, with any pointwise chain as the epilogue.
#include <cstring>
#include <numeric>

#include "block_epilogue.hpp"
#include "engines.hpp"
#include "loops.hpp"
#include "units/unit.hpp"

namespace kbay::cpu {
namespace {

/// The kernel, and the form in which it takes its operands.
struct Method {
  Method(const kbay_target& target, const kbay_tensor& b) {
    const Kernels& kernels = kernels_for(target);
    const Int8Unit* const found = int8_unit(kernels);
    unit = found != nullptr ? *found : Int8Unit{kernels.name, 0.55, kernels.multiply_widened};
    group = found != nullptr ? 4 : 2;
    panel = found != nullptr ? kPairPanel : kernels.vector_bytes / 2;
    depth = round_up(std::max<Index>(b.shape[0], 1), found != nullptr ? 2 * kPairPanel : 2);
    packed_bytes = round_up(b.shape[1], panel) * depth;
  }

  Int8Unit unit{};
  Index group;  ///< the elements along K that one lane multiplies at once
  Index panel;  ///< in columns
  Index depth;  ///< K, padded
  Index packed_bytes;
};

/// Packs both operands whole. Then each task sums one block of the result over all of K.
class Int8Gemm : public sdk::Kernel {
 public:
  explicit Int8Gemm(const kbay_step& step) : Int8Gemm(sdk::Graph(*step.graph), *step.target) {}

  [[nodiscard]] Index workspace_bytes() const override {
    return b_at_ + (is_packed() ? 0 : method_.packed_bytes);
  }

  void pack(int, kbay_buffer original, kbay_buffer packed, kbay_stream) const override {
    pack_b(sdk::address<std::uint8_t>(packed), sdk::address<std::uint8_t>(original));
  }

  void run(const kbay_run& run) const override {
    char* const workspace = sdk::address(run.workspace);
    auto* const a = reinterpret_cast<std::uint16_t*>(workspace + a_at_);
    auto* const starts = reinterpret_cast<std::int32_t*>(workspace + starts_at_);
    char* const b = is_packed() ? sdk::address(run.buffers[ids_[1]]) : workspace + b_at_;
    if (!is_packed())
      pack_b(reinterpret_cast<std::uint8_t*>(b), sdk::address<std::uint8_t>(run.buffers[ids_[1]]));
    pack_a(a, starts, sdk::address<std::int8_t>(run.buffers[ids_[0]]));
    const Index col_blocks = ceil_div(b_.shape[1], kCols);
    const bool has_offset = method_.unit.b_offset != 0;
    tasks_.run([&](Index first, Index last, int worker) {
      char* const scratch = workspace + worker * scratch_bytes_;
      auto* const sums = reinterpret_cast<std::int32_t*>(scratch);
      for (Index task = first; task < last; ++task) {
        const Index row = task / col_blocks * task_rows_;
        const Index col = task % col_blocks * kCols;
        const Index rows = std::min(task_rows_, a_.shape[0] - row);
        const Index cols = std::min(kCols, b_.shape[1] - col);
        for (Index i = 0; has_offset && i < rows; ++i)
          std::fill_n(sums + i * kCols, kCols, starts[row + i]);
        method_.unit.multiply({rows, round_up(cols, method_.panel),
                               method_.depth * 2 / method_.group, a + row * a_row_, a_row_,
                               reinterpret_cast<const std::uint32_t*>(b + col * method_.depth),
                               method_.panel * method_.depth / 4, sums, kCols, has_offset});
        epilogue_.run(run, {row, col, rows, cols}, {scratch, kCols, 1},
                      scratch + task_rows_ * kCols * 4, task == first);
      }
    });
  }

 private:
  static constexpr Index kCols = 64;

  Int8Gemm(const sdk::Graph& graph, const kbay_target& target)
      : host_(*target.host),
        ids_{graph.node(0).inputs[0], graph.node(0).inputs[1]},
        a_(graph.input(0, 0)),
        b_(graph.input(0, 1)),
        method_(target, b_),
        task_rows_(method_.group == 4 ? 64 : 48),
        // An odd number of cache lines, so that the rows fall into different sets.
        a_row_((ceil_div(method_.depth * 4 / method_.group, 64) | 1) * 32),
        epilogue_(graph, kernels_for(target), task_rows_ * kCols),
        tasks_(ceil_div(a_.shape[0], task_rows_) * ceil_div(b_.shape[1], kCols),
               std::min(a_.shape[0], task_rows_) * kCols * (method_.depth / 16 + 1), host_),
        scratch_bytes_(
            round_up(task_rows_ * kCols * 4 + epilogue_.scratch_bytes(), KBAY_BUFFER_ALIGNMENT)),
        a_at_(tasks_.workers() * scratch_bytes_),
        starts_at_(a_at_ + round_up(a_.shape[0], Int8Product::kRowStep) * a_row_ * 2),
        b_at_(starts_at_ + round_up(a_.shape[0] * 4, KBAY_BUFFER_ALIGNMENT)) {}

  [[nodiscard]] bool is_packed() const { return (b_.flags & KBAY_TENSOR_PACKED) != 0; }

  /// Pads each row with zeros. Its sums will start from what cancels the offset of b.
  void pack_a(std::uint16_t* packed, std::int32_t* starts, const std::int8_t* a) const {
    const auto copy = [depth = a_.shape[1], padded = method_.depth](auto* to,
                                                                    const std::int8_t* from) {
      std::copy_n(from, depth, to);
      std::fill(to + depth, to + padded, 0);
    };
    WorkPartition(a_.shape[0], method_.depth / 2, host_).run([&](Index first, Index last, int) {
      for (Index row = first; row < last; ++row) {
        const std::int8_t* const from = a + row * a_.strides[0];
        std::uint16_t* const to = packed + row * a_row_;
        method_.group == 4 ? copy(reinterpret_cast<std::int8_t*>(to), from) : copy(to, from);
        if (method_.unit.b_offset != 0)
          starts[row] = static_cast<std::int32_t>(std::accumulate(from, from + a_.shape[1], 0U) *
                                                  (0U - method_.unit.b_offset));
      }
    });
  }

  void pack_b(std::uint8_t* packed, const std::uint8_t* b) const {
    const Index width = method_.panel;
    const Index group = method_.group;
    const Index step = b_.strides[1];
    const int offset = method_.unit.b_offset;
    WorkPartition(ceil_div(b_.shape[1], width), width * method_.depth * 4, host_)
        .run([&](Index first, Index last, int) {
          for (Index col = first * width; col < last * width; col += width) {
            std::uint8_t* const panel = packed + col * method_.depth;
            const Index cols = std::min(width, b_.shape[1] - col);
            std::memset(panel, 0, width * method_.depth);
            for (Index k = 0; k < b_.shape[0]; ++k) {
              std::uint8_t* const to = panel + k / group * group * width + k % group;
              const std::uint8_t* const from = b + k * b_.strides[0] + col * step;
              for (Index i = 0; i < cols; ++i) to[i * group] = from[i * step] + offset;
            }
          }
        });
  }

  const kbay_host& host_;
  int ids_[2];
  kbay_tensor a_;
  kbay_tensor b_;
  Method method_;
  Index task_rows_;
  Index a_row_;  // in units of 16 bits
  BlockEpilogue epilogue_;
  WorkPartition tasks_;
  // The workspace has each thread's sums and registers, and then these parts.
  Index scratch_bytes_;
  Index a_at_;
  Index starts_at_;
  Index b_at_;
};

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (!graph.matches(0, {"int8_matmul"})) return proposal.decline("it runs int8_matmul");
  const Kernels& kernels = kernels_for(proposal.target);
  const kbay_node& node = graph.node(0);
  const Method method(proposal.target, graph.input(0, 1));
  sdk::Offer offer{.nodes = sdk::fusable_nodes(
                       graph, [&](int next) { return Program::supports(graph, next, kernels); })};
  if (graph.input(0, 0).strides[1] != 1)
    offer.layouts.push_back(sdk::dense_layout(graph, node.inputs[0]));
  if (sdk::element_count(graph.input(0, 1)) > 0 &&
      sdk::may_pack(graph, offer.nodes, node.inputs[1]))
    offer.layouts.push_back({.tensor = node.inputs[1],
                             .packed_format = std::string("int8-panels-") + method.unit.name,
                             .packed_bytes = method.packed_bytes,
                             .packed_rank = 2});
  offer.seconds = sdk::estimate_seconds(
      graph, offer.nodes, method.unit.cost * sdk::matmul_flops(graph, 0), *proposal.target.device);
  proposal.offer(offer);
}

}  // namespace

const sdk::Engine kInt8Gemm{"int8_gemm", propose, sdk::build<Int8Gemm>};

}  // namespace kbay::cpu
