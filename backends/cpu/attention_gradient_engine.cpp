// cpu/attention_gradient: each thread takes one key/value head, and recomputes the softmax weights
// for a few queries at a time. So memory is linear in the sequence length.
#include <cfloat>
#include <cmath>
#include <utility>

#include "base/subnormals.hpp"
#include "bf16/tile_multiplier.hpp"
#include "engines.hpp"
#include "heads.hpp"
#include "loops.hpp"

namespace kbay::cpu {
namespace {

constexpr Index kDepthSlice = 128;  // chunk size that keeps a long dot product within tolerance

/// Rows of f32 in a thread's scratch.
struct Rows {
  float* data;
  Index pitch;

  [[nodiscard]] float* row(Index index) const { return data + index * pitch; }
};

struct Scratch {
  Rows k, turned_k, turned_v, dk, dv, q, dy, dq, weights, slopes;
  Index floats = 0;

  Scratch(float* start, Index queries, Index keys, Index depth, Index width) {
    // An odd number of cache lines per row avoids cache set conflicts.
    const auto take = [&](Index rows, Index cols) {
      const Index pitch = (ceil_div(cols, 16) | 1) * 16;
      const Index offset = std::exchange(floats, floats + rows * pitch);
      return Rows{start == nullptr ? nullptr : start + offset, pitch};
    };
    k = take(keys, depth);
    turned_k = take(depth, keys);
    turned_v = take(width, keys);
    dk = take(keys, depth);
    dv = take(keys, width);
    q = take(queries, depth);
    dy = take(queries, width);
    dq = take(queries, depth);
    weights = take(queries, keys);
    slopes = take(queries, keys);
  }
};

class AttentionGradient : public sdk::Kernel {
 public:
  explicit AttentionGradient(const kbay_step& step)
      : AttentionGradient(sdk::Graph(*step.graph), kernels_for(*step.target), step) {}

  [[nodiscard]] Index workspace_bytes() const override {
    return partition_.workers() * scratch_floats_ * Index{sizeof(float)};
  }

  void run(const kbay_run& run) const override {
    const auto mode = detail::SubnormalMode::flushing_results();  // subnormal products are slow
    partition_.run([&](Index first, Index last, int worker) {
      const Scratch own(sdk::address<float>(run.workspace) + worker * scratch_floats_, block_,
                        keys_, depth_, width_);
      for (Index unit = first; unit < last; ++unit) {
        // 0 * NaN is NaN, so masked non-finite inputs can leak. If so, redo the head without them.
        if (!run_head(run, own, unit / heads_, unit % heads_, false) &&
            (op_.causal || mask_.tensor.dtype == KBAY_BOOL))
          run_head(run, own, unit / heads_, unit % heads_, true);
      }
    });
  }

 private:
  /// A block of queries of one head.
  struct Queries {
    Index batch;
    Index head;
    Index first;
    Index count;
    Index length;  ///< the number of valid keys
    bool skips_hidden;
  };

  AttentionGradient(const sdk::Graph& graph, const Kernels& kernels, const kbay_step& step)
      : op_(graph),
        multiply_(step),
        block_(multiply_.rounds() ? 64 : 36),
        q_(graph, op_.q, kernels),
        k_(graph, op_.k, kernels),
        v_(graph, op_.v, kernels),
        dy_(graph, op_.dy, kernels),
        mask_(graph, op_.mask, kernels),
        length_(graph, op_.length, kernels),
        dq_(graph, graph.node(0).outputs[0], kernels),
        dk_(graph, graph.node(0).outputs[1], kernels),
        dv_(graph, graph.node(0).outputs[2], kernels),
        store_(kernels.store(q_.tensor.dtype)),
        add_(kernels.map("add", KBAY_F32)),
        matrix_(kernels.matrix(KBAY_F32)),
        passes_(kernels.rows()),
        heads_(k_.tensor.shape[1]),
        group_(q_.tensor.shape[1] / heads_),
        queries_(q_.tensor.shape[2]),
        keys_(k_.tensor.shape[2]),
        depth_(q_.tensor.shape[3]),
        width_(v_.tensor.shape[3]),
        scratch_floats_(Scratch(nullptr, block_, keys_, depth_, width_).floats),
        partition_(q_.tensor.shape[0] * heads_, group_ * queries_ * keys_ * (depth_ + width_),
                   *step.target->host) {}

  static Block block_of(const Heads& tensor, Index rows) {
    return {rows, tensor.tensor.shape[3], tensor.tensor.strides[2], tensor.tensor.strides[3]};
  }

  static Block turned(const Block& block) {
    return {block.cols, block.rows, block.col_stride, block.row_stride};
  }

  /// c = a b, or c += a b, where `a` has the given block's sizes and strides.
  void multiply(const float* a, const Block& block, Rows b, Index cols, Rows c,
                bool adds = false) const {
    for (Index d = 0; d == 0 || d < block.cols; d += kDepthSlice) {
      multiply_({block.rows, cols, std::min(kDepthSlice, block.cols - d), a + d * block.col_stride,
                 block.row_stride, block.col_stride, b.row(d), b.pitch, matrix_.panel_cols, c.data,
                 c.pitch, adds || d > 0});
    }
  }

  /// Returns false if an input was not finite, which shows in the first rows of dq and dk.
  bool run_head(const kbay_run& run, const Scratch& own, Index batch, Index head,
                bool skips_hidden) const {
    const char* const k = k_.at(run, batch, head, 0);
    k_.load(own.k.data, own.k.pitch, k, block_of(k_, keys_));
    k_.load(own.turned_k.data, own.turned_k.pitch, k, turned(block_of(k_, keys_)));
    v_.load(own.turned_v.data, own.turned_v.pitch, v_.at(run, batch, head, 0),
            turned(block_of(v_, keys_)));
    for (const Rows& sums : {own.dk, own.dv}) std::fill_n(sums.data, keys_ * sums.pitch, 0.0F);
    const Index length = keys_in_use(length_, run, batch, keys_);
    bool finite = true;
    for (Index member = head * group_; member < (head + 1) * group_; ++member) {
      for (Index first = 0; first < queries_; first += block_) {
        const Index count = std::min(block_, queries_ - first);
        run_block(run, own, {batch, member, first, count, length, skips_hidden});
        finite = finite && are_finite(own.dq.data, depth_);
      }
    }
    if (multiply_.rounds()) scale(own.dk, keys_, depth_);
    store_(dk_.at(run, batch, head, 0), own.dk.data, own.dk.pitch, block_of(dk_, keys_));
    store_(dv_.at(run, batch, head, 0), own.dv.data, own.dv.pitch, block_of(dv_, keys_));
    return finite && are_finite(own.dk.data, depth_);
  }

  [[nodiscard]] Index keys_seen(const Queries& block, Index row) const {
    return op_.causal ? std::max<Index>(block.length - (queries_ - 1 - block.first - row), 0)
                      : block.length;
  }

  void scale(Rows rows, Index count, Index length) const {
    for (Index row = 0; row < count; ++row)
      passes_.affine(rows.row(row), rows.row(row), length, 0, static_cast<float>(op_.scale), 0,
                     nullptr);
  }

  void run_block(const kbay_run& run, const Scratch& own, const Queries& block) const {
    const Index count = block.count;
    const Index seen = keys_seen(block, count - 1);
    const auto rows_of = [&](const Heads& tensor) {
      return tensor.at(run, block.batch, block.head, block.first);
    };
    q_.load(own.q.data, own.q.pitch, rows_of(q_), block_of(q_, count));
    dy_.load(own.dy.data, own.dy.pitch, rows_of(dy_), block_of(dy_, count));
    // Scaled queries would have to be rounded again, so then the scores and dk are scaled instead.
    if (!multiply_.rounds()) scale(own.q, count, depth_);
    multiply(own.q.data, {count, depth_, own.q.pitch, 1}, own.turned_k, seen, own.weights);
    if (multiply_.rounds()) scale(own.weights, count, seen);
    for (Index row = 0; row < count; ++row) online_softmax(run, own, block, row, seen);
    multiply(own.dy.data, {count, width_, own.dy.pitch, 1}, own.turned_v, seen, own.slopes);
    if (block.skips_hidden) {
      for (Index row = 0; row < count; ++row) add_seen_terms(run, own, block, row);
    } else {
      for (Index row = 0; row < count; ++row)
        passes_.softmax_back(own.slopes.row(row), own.weights.row(row), seen);
      const Block scores{count, seen, own.weights.pitch, 1};
      multiply(own.weights.data, turned(scores), own.dy, width_, own.dv, true);
      multiply(own.slopes.data, turned(scores), own.q, depth_, own.dk, true);
      multiply(own.slopes.data, scores, own.k, depth_, own.dq);
    }
    scale(own.dq, count, depth_);
    store_(rows_of(dq_), own.dq.data, own.dq.pitch, block_of(dq_, count));
  }

  /// The slow path: accumulates dq, dk and dv for one query, skipping its masked keys.
  void add_seen_terms(const kbay_run& run, const Scratch& own, const Queries& block,
                      Index row) const {
    const auto is_hidden = [&](Index key) {
      return hides(mask_, run, block.batch, block.head, block.first + row, key);
    };
    const auto add = [](float* to, float factor, const float* from, Index count) {
      for (Index i = 0; i < count; ++i) to[i] += factor * from[i];
    };
    const Index count = keys_seen(block, row);
    float* const slopes = own.slopes.row(row);
    for (Index key = 0; key < count; ++key) slopes[key] = is_hidden(key) ? 0 : slopes[key];
    passes_.softmax_back(slopes, own.weights.row(row), count);
    std::fill_n(own.dq.row(row), depth_, 0.0F);
    for (Index key = 0; key < count; ++key) {
      if (is_hidden(key)) continue;
      add(own.dv.row(key), own.weights.row(row)[key], own.dy.row(row), width_);
      add(own.dk.row(key), slopes[key], own.q.row(row), depth_);
      add(own.dq.row(row), slopes[key], own.k.row(key), depth_);
    }
  }

  /// Applies the mask and the softmax to one row of scores.
  void online_softmax(const kbay_run& run, const Scratch& own, const Queries& block, Index row,
                      Index seen) const {
    float* const scores = own.weights.row(row);
    const Index count = keys_seen(block, row);
    if (op_.mask != sdk::kAbsent && count > 0) {
      float* const mask = own.slopes.row(row);
      mask_.load(mask, count, mask_.at(run, block.batch, block.head, block.first + row),
                 {1, count, 0, mask_.tensor.strides[3]});
      if (mask_.tensor.dtype == KBAY_BOOL) {
        passes_.hide(scores, reinterpret_cast<const std::int32_t*>(mask), count);
      } else {
        add_(scores, scores, mask, mask, count);
      }
    }
    const double total =
        passes_.exponentiate(scores, scores, count,
                             std::max(passes_.largest(scores, count, nullptr), -FLT_MAX), nullptr);
    passes_.affine(scores, scores, count, 0, total == 0 ? 0 : static_cast<float>(1 / total), 0,
                   nullptr);
    std::fill(scores + count, scores + seen, 0.0F);
  }

  sdk::Attention op_;
  TileMultiplier multiply_;
  Index block_;  // queries per block: a whole number of the microkernel's rows
  Heads q_, k_, v_, dy_, mask_, length_, dq_, dk_, dv_;
  Store store_;
  Map add_;
  MatrixKernels matrix_;
  RowKernels passes_;
  Index heads_;  // key/value heads
  Index group_;
  Index queries_;
  Index keys_;
  Index depth_;
  Index width_;
  Index scratch_floats_;
  WorkPartition partition_;
};

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (!sdk::Attention::is_gradient_at(graph, 0) ||
      compute_dtype_of(graph.input(0).dtype) != KBAY_F32)
    return proposal.decline("it runs attention_grad on f32 and the half types");
  const sdk::Attention op(graph);
  for (const int id : {op.q, op.k, op.v}) {
    if (sdk::element_count(graph.tensor(id)) == 0) return proposal.decline("an operand is empty");
  }
  const kbay_tensor& q = graph.tensor(op.q);
  TileMultiplier::offer(proposal,
                        {.notes = op.length == sdk::kAbsent ? 0U : unsigned{KBAY_NOTE_MAY_FAULT}},
                        op.flops(graph), q.shape[2], q.shape[3]);
}

}  // namespace

const sdk::Engine kAttentionGradient{"attention_gradient", propose, sdk::build<AttentionGradient>};

}  // namespace kbay::cpu
