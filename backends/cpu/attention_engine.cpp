// cpu/attention: FlashAttention-style. A block of queries visits the keys one tile at a time, so
// each thread holds only one tile of scores.
#include <cfloat>
#include <cmath>
#include <ops/sequence.hpp>
#include <utility>

#include "base/subnormals.hpp"
#include "bf16/tile_multiplier.hpp"
#include "engines.hpp"
#include "heads.hpp"

namespace kbay::cpu {
namespace {

constexpr Index kBlockQueries = 64;
constexpr Index kMostTileKeys = 64;
constexpr Index kLoneKeys = 128;            // keys per tile on the single-query path
constexpr Index kRunKeys = 24 * kLoneKeys;  // keys per partial sum; a whole number of tiles
constexpr Index kMostLoneQueries = 4;
constexpr Index kDepthSlice = 128;  // chunk size that keeps a long dot product within tolerance

/// A block of queries of one head, with the thread's scratch buffers.
struct Job {
  const kbay_run& run;
  Index batch;
  Index head;
  Index first;
  Index count;
  Index end;  ///< the number of keys visible to the first query
  float* queries;
  float* totals;  ///< softmax denominators and weighted values, then both for earlier key chunks
  float* scores;
  float* spare;               ///< holds a tile of keys, values or mask, and finally the results
  bool skips_hidden = false;  ///< skip masked values instead of multiplying them by 0
};

class Attention : public sdk::Kernel {
 public:
  explicit Attention(const kbay_step& step)
      : Attention(sdk::Graph(*step.graph), kernels_for(*step.target), step) {}

  [[nodiscard]] Index workspace_bytes() const override {
    return partition_.workers() * scratch_floats() * Index{sizeof(float)};
  }

  void run(const kbay_run& run) const override {
    // A peaked softmax gives tiny weights, whose subnormal products are very slow on a CPU.
    const auto mode = detail::SubnormalMode::flushing_results();
    partition_.run([&](Index first, Index last, int worker) {
      float* const scratch = sdk::address<float>(run.workspace) + worker * scratch_floats();
      for (Index unit = first; unit < last; ++unit) {
        Job job = job_for(run, unit, scratch);
        attend(job);
        // 0 * NaN is NaN, so a masked non-finite value spoils the block. If so, redo it without it.
        job.skips_hidden =
            (op_.causal || mask_.tensor.dtype == KBAY_BOOL) && !are_finite(job.spare, width_);
        if (job.skips_hidden) attend(job);
      }
    });
  }

 private:
  Attention(const sdk::Graph& graph, const Kernels& kernels, const kbay_step& step)
      : op_(graph),
        multiply_(step),
        tile_keys_(multiply_.rounds() ? kMostTileKeys : 48),
        q_(graph, op_.q, kernels),
        k_(graph, op_.k, kernels),
        v_(graph, op_.v, kernels),
        mask_(graph, op_.mask, kernels),
        length_(graph, op_.length, kernels),
        result_(graph, op_.result, kernels),
        store_(kernels.store(q_.tensor.dtype)),
        transpose_(kernels.load(KBAY_F32)),
        add_(kernels.map("add", KBAY_F32)),
        matrix_(kernels.matrix(q_.tensor.dtype)),
        passes_(kernels.rows()),
        queries_(q_.tensor.shape[2]),
        keys_(k_.tensor.shape[2]),
        depth_(q_.tensor.shape[3]),
        width_(v_.tensor.shape[3]),
        // The two paths sum in different orders.
        block_(queries_ <= kMostLoneQueries && !is_deterministic(*step.target) &&
                       !multiply_.rounds() && k_.tensor.strides[3] == 1 &&
                       v_.tensor.strides[3] == 1 && width_ % matrix_.vector == 0
                   ? 1
                   : kBlockQueries),
        blocks_(ceil_div(queries_, block_)),
        partition_(q_.tensor.shape[0] * q_.tensor.shape[1] * blocks_,
                   std::clamp<Index>(queries_, 8, kBlockQueries) * keys_ * (depth_ + width_) / 2,
                   *step.target->host) {}

  [[nodiscard]] Index scratch_floats() const {
    return kBlockQueries *
           (depth_ + 2 * (width_ + 1) + tile_keys_ + std::max({depth_, width_, tile_keys_}));
  }

  [[nodiscard]] Job job_for(const kbay_run& run, Index unit, float* scratch) const {
    const Index heads = q_.tensor.shape[1];
    const Index batch = unit / blocks_ / heads;
    const Index first = unit % blocks_ * block_;
    const Index end = keys_in_use(length_, run, batch, keys_);
    float* const totals = scratch + kBlockQueries * depth_;
    float* const scores = totals + kBlockQueries * 2 * (width_ + 1);
    return {run,
            batch,
            unit / blocks_ % heads,
            first,
            std::min(block_, queries_ - first),
            op_.causal ? end - (queries_ - 1 - first) : end,
            scratch,
            totals,
            scores,
            scores + kBlockQueries * tile_keys_};
  }

  [[nodiscard]] const char* shared_row(const Heads& operand, const Job& job, Index key) const {
    return operand.at(job.run, job.batch, job.head / (q_.tensor.shape[1] / k_.tensor.shape[1]),
                      key);
  }

  /// A Product whose left operand is `count` keys or values, converted to f32 if necessary.
  [[nodiscard]] Product with_rows_of(const Heads& operand, const Job& job, Index key,
                                     Index count) const {
    const kbay_tensor& tensor = operand.tensor;
    Product product{};
    product.rows = count;
    product.depth = tensor.shape[3];
    product.a = shared_row(operand, job, key);
    product.a_row = tensor.strides[2];
    product.a_depth = tensor.strides[3];
    if (tensor.dtype == KBAY_F32 || multiply_.rounds()) return product;
    operand.load(job.spare, product.depth, product.a,
                 {count, product.depth, product.a_row, product.a_depth});
    product.a = job.spare;
    product.a_row = product.depth;
    product.a_depth = 1;
    return product;
  }

  /// `block` has the mask's strides along the rows and the columns of the scores.
  void apply_mask(const Job& job, Index key, const Block& block, Index pitch) const {
    if (op_.mask == sdk::kAbsent) return;
    if (block.cols < pitch) std::fill_n(job.spare, block.rows * pitch, 0.0F);
    mask_.load(job.spare, pitch, mask_.at(job.run, job.batch, job.head, job.first, key), block);
    if (mask_.tensor.dtype == KBAY_BOOL) {
      passes_.hide(job.scores, reinterpret_cast<const std::int32_t*>(job.spare),
                   block.rows * pitch);
    } else {
      add_(job.scores, job.scores, job.spare, job.spare, block.rows * pitch);
    }
  }

  /// How many rows of `totals` are in use at this key.
  [[nodiscard]] Index sum_rows(Index key) const { return (key < kRunKeys ? 1 : 2) * (width_ + 1); }

  // Every kRunKeys keys, moves the sums to a second accumulator to limit rounding error.
  void flush_partial_sums(const Job& job, Index key, Index pitch) const {
    if (key % kRunKeys != 0) return;
    const Index count = (width_ + 1) * pitch;
    float* const earlier = job.totals + count;
    if (key == kRunKeys) std::fill_n(earlier, count, 0.0F);
    if (key > 0) add_(earlier, earlier, job.totals, job.totals, count);
    std::fill_n(job.totals, count, 0.0F);
  }

  void attend(const Job& job) const { block_ == 1 ? attend_single_query(job) : attend_block(job); }

  /// The slow path, which adds only the unmasked values of a tile. Returns false if it is not
  /// needed.
  [[nodiscard]] bool adds_seen_values(const Job& job, Index key, Index count, Index pitch) const {
    if (!job.skips_hidden || (key + count <= job.end && mask_.tensor.dtype != KBAY_BOOL))
      return false;
    for (Index row = 0; row < count; ++row) {
      v_.load(job.spare, width_, shared_row(v_, job, key + row),
              {1, width_, 0, v_.tensor.strides[3]});
      for (Index query = std::max<Index>(key + row - job.end + 1, 0); query < job.count; ++query) {
        if (hides(mask_, job.run, job.batch, job.head, job.first + query, key + row)) continue;
        for (Index i = 0; i < width_; ++i)
          job.totals[(i + 1) * pitch + query] += job.scores[row * pitch + query] * job.spare[i];
      }
    }
    return true;
  }

  // All buffers are transposed, with one query per SIMD lane. So the softmax needs no horizontal
  // reduction, and neither keys nor values need packing.
  void attend_block(const Job& job) const {
    const Index pitch = round_up(job.count, matrix_.vector);
    float largest[kBlockQueries];
    float* const sums = job.totals + pitch;
    std::fill_n(largest, pitch, -FLT_MAX);

    if (job.count < pitch) std::fill_n(job.queries, depth_ * pitch, 0.0F);
    q_.load(job.queries, pitch, q_.at(job.run, job.batch, job.head, job.first),
            {depth_, job.count, q_.tensor.strides[3], q_.tensor.strides[2]});
    const auto scale = [&](float* values, Index rows) {
      passes_.affine(values, values, rows * pitch, 0, static_cast<float>(op_.scale), 0, nullptr);
    };
    // Scaled queries would have to be rounded again, so then the scores are scaled instead.
    if (!multiply_.rounds()) scale(job.queries, depth_);
    const kbay_dtype stored = multiply_.rounds() ? KBAY_BF16 : KBAY_F32;
    const auto multiply = [&](Product product, const float* b, float* c) {
      product.cols = product.b_depth = product.c_row = pitch;
      product.b = b;
      product.b_panel = matrix_.panel_cols;
      product.c = c;
      multiply_(product, stored);
    };

    const Index end = job.end + (op_.causal ? job.count - 1 : 0);
    for (Index key = 0; key < end; key += tile_keys_) {
      const Index count = std::min(tile_keys_, end - key);
      flush_partial_sums(job, key, pitch);
      Product keys = with_rows_of(k_, job, key, count);
      for (Index d = 0; d == 0 || d < depth_; d += kDepthSlice) {
        keys.depth = std::min(kDepthSlice, depth_ - d);
        keys.accumulate = d > 0;
        multiply(keys, job.queries + d * pitch, job.scores);
        keys.a =
            static_cast<const char*>(keys.a) + keys.depth * keys.a_depth * sdk::size_of(stored);
      }
      if (multiply_.rounds()) scale(job.scores, count);
      apply_mask(job, key, {count, job.count, mask_.tensor.strides[3], mask_.tensor.strides[2]},
                 pitch);
      for (Index row = std::max<Index>(job.end - key, 0); row < count; ++row)
        std::fill_n(job.scores + row * pitch, key + row - job.end + 1, -HUGE_VALF);
      passes_.online_softmax(
          {job.scores, count, pitch, job.count, largest, job.totals, sums, sum_rows(key) - 1});

      if (adds_seen_values(job, key, count, pitch)) continue;
      Product values = with_rows_of(v_, job, key, count);
      std::swap(values.rows, values.depth);
      std::swap(values.a_row, values.a_depth);
      values.accumulate = true;
      multiply(values, job.scores, sums);
    }

    store_results(job, pitch, end);
  }

  void store_results(const Job& job, Index pitch, Index end) const {
    float* const totals = job.totals;
    const Index count = (width_ + 1) * pitch;
    if (end <= 0) std::fill_n(totals, count, 0.0F);
    if (end > kRunKeys) add_(totals, totals, totals + count, totals, count);
    transpose_(job.spare, width_, totals + pitch, {job.count, width_, 1, pitch});
    for (Index query = 0; query < job.count; ++query) {
      float* const row = job.spare + query * width_;
      passes_.affine(row, row, width_, 0, totals[query] == 0 ? 0 : 1 / totals[query], 0, nullptr);
    }
    store_(result_.at(job.run, job.batch, job.head, job.first), job.spare, width_,
           {job.count, width_, result_.tensor.strides[2], result_.tensor.strides[3]});
  }

  // The single-query path, for decoding. It vectorizes along the head dimension, and reads each key
  // and value once, in place.
  void attend_single_query(const Job& job) const {
    float largest = -FLT_MAX;

    q_.load(job.queries, depth_, q_.at(job.run, job.batch, job.head, job.first),
            {1, depth_, 0, q_.tensor.strides[3]});
    passes_.affine(job.queries, job.queries, depth_, 0, static_cast<float>(op_.scale), 0, nullptr);
    for (Index key = 0; key < job.end; key += kLoneKeys) {
      const Index count = std::min(kLoneKeys, job.end - key);
      flush_partial_sums(job, key, 1);
      matrix_.dot({1, count, depth_, job.queries, 0, 1, shared_row(k_, job, key), 1,
                   k_.tensor.strides[2], job.scores, 0, false});
      apply_mask(job, key, {1, count, 0, mask_.tensor.strides[3]}, count);
      const float before =
          std::exchange(largest, std::max(largest, passes_.largest(job.scores, count, nullptr)));
      const float rescale = before == largest ? 1 : std::exp(before - largest);
      passes_.affine(job.totals, job.totals, sum_rows(key), 0, rescale, 0, nullptr);
      *job.totals +=
          static_cast<float>(passes_.exponentiate(job.scores, job.scores, count, largest, nullptr));
      if (adds_seen_values(job, key, count, 1)) continue;
      matrix_.multiply_stored({1, width_, count, job.scores, 0, 1, shared_row(v_, job, key),
                               v_.tensor.strides[2], matrix_.panel_cols, job.totals + 1, 0, true});
    }
    store_results(job, 1, job.end);
  }

  sdk::Attention op_;
  TileMultiplier multiply_;
  Index tile_keys_;
  Heads q_;
  Heads k_;
  Heads v_;
  Heads mask_;
  Heads length_;
  Heads result_;
  Store store_;
  Load transpose_;
  Map add_;
  MatrixKernels matrix_;
  RowKernels passes_;
  Index queries_;
  Index keys_;
  Index depth_;
  Index width_;
  Index block_;  // queries per block
  Index blocks_;
  WorkPartition partition_;
};

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (!sdk::Attention::is_at(graph, 0) || compute_dtype_of(graph.input(0).dtype) != KBAY_F32)
    return proposal.decline("it runs attention on f32 and the half types");
  const sdk::Attention op(graph);
  const kbay_tensor& q = graph.tensor(op.q);
  TileMultiplier::offer(proposal,
                        {.notes = op.length == sdk::kAbsent ? 0U : unsigned{KBAY_NOTE_MAY_FAULT}},
                        op.flops(graph), q.shape[2], q.shape[3]);
}

}  // namespace

const sdk::Engine kAttention{"attention", propose, sdk::build<Attention>};

}  // namespace kbay::cpu
