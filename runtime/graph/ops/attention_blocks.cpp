#include "graph/ops/attention_blocks.hpp"

#include <cfloat>
#include <cmath>
#include <kbay/ops.hpp>

#include "base/layout.hpp"

namespace kbay::detail {
namespace {

// The decomposition materializes about kBlockScores scores at a time, but never for fewer than
// kFewestQueries queries.
constexpr std::int64_t kBlockScores = std::int64_t{1} << 24;
constexpr std::int64_t kFewestQueries = 16;

struct Block {
  std::int64_t first;
  std::int64_t last;
  std::int64_t keys;  ///< the number of keys that the block's queries may attend to

  [[nodiscard]] Value of_queries(const Value& x) const { return slice(x, 3, first, last); }
  [[nodiscard]] Value of_keys(const Value& x) const { return slice(x, 3, 0, keys); }
};

/// Works on tensors of shape [B, KV heads, query heads per KV head, S, D].
class Parts {
 public:
  Parts(const Values& inputs, const Attributes& attributes, bool for_gradients)
      : heads_(inputs[1].shape()[1]),
        queries_(inputs[0].shape()[2]),
        keys_(inputs[1].shape()[2]),
        causal_(attributes.get<bool>("causal")),
        scale_(attributes.get<double>("scale")),
        q_(grouped(widened(inputs[0]))),
        k_(grouped(widened(inputs[1]))),
        v_(grouped(widened(inputs[2]))) {
    if (attributes.get<bool>("mask")) {
      mask_ = grouped(inputs[3]);
    } else if (inputs.size() == 5) {
      saved_ = {grouped(widened(inputs[3])), grouped(inputs[4])};
    }
    if (!attributes.get<bool>("length")) return;
    length_ = along_axis(checked_indices(inputs.back(), keys_ + 1), 0, 5);
    // A KV cache may hold garbage beyond `length`, and a weight of 0 does not cancel a NaN.
    const Value is_used = along_axis(iota(q_, keys_), 0, 2) < *length_;
    v_ = where(is_used, v_, 0);
    if (for_gradients) k_ = where(is_used, k_, 0);
  }

  [[nodiscard]] Value grouped(const Value& x) const {
    const Shape shape = x.shape();
    return reshape(x, {shape[0], heads_, shape[1] / heads_, shape[2], shape[3]});
  }

  [[nodiscard]] std::vector<Block> blocks() const {
    const Shape q = q_.shape();
    const std::int64_t step = std::max(kBlockScores / (q[0] * q[1] * q[2]) / keys_, kFewestQueries);
    std::vector<Block> all;
    for (std::int64_t first = 0; first < queries_; first += step) {
      const std::int64_t last = std::min(first + step, queries_);
      all.push_back(
          {first, last, causal_ ? std::max<std::int64_t>(keys_ - (queries_ - last), 1) : keys_});
    }
    return all;
  }

  [[nodiscard]] Value result(const Block& block) const {
    const auto [weights, total] = weights_of(block);
    return matmul(weights, block.of_keys(v_)) / total;
  }

  [[nodiscard]] Value log_sum_exp(const Block& block) const {
    return logsumexp(masked_scores(block), {-1}, true);
  }

  /// The gradients of the block's q, k, v and scores. The last three cover only the block's keys.
  [[nodiscard]] Values gradients(const Block& block, const Value& all_dy) const {
    Value weights;
    if (saved_) {
      weights = exp(masked_scores(block) - block.of_queries(saved_->lse));
    } else {
      const auto [unscaled, total] = weights_of(block);
      weights = unscaled / total;
    }
    const Value dy = block.of_queries(all_dy);
    const Value v = block.of_keys(v_);
    const Value expected =
        sum(dy * (saved_ ? block.of_queries(saved_->y) : matmul(weights, v)), {-1}, true);
    const Value scores = weights * (matmul(dy, transpose(v)) - expected);
    const Value products = scores * scale_;
    return {matmul(products, block.of_keys(k_)),
            sum(matmul(transpose(products), block.of_queries(q_)), {2}),
            sum(matmul(transpose(weights), dy), {2}), scores};
  }

 private:
  // The two clamps make a fully masked row give 0 instead of NaN.
  [[nodiscard]] std::pair<Value, Value> weights_of(const Block& block) const {
    const Value scores = masked_scores(block);
    const Value weights = exp(
        scores - maximum(max(scores, {-1}, true), q_.dtype() == DType::f64 ? -DBL_MAX : -FLT_MAX));
    const Value total = sum(weights, {-1}, true);
    return {weights, maximum(total, 1)};
  }

  [[nodiscard]] Value masked_scores(const Block& block) const {
    std::optional<Value> ends = length_;
    if (causal_)
      ends = along_axis(slice(iota(q_, queries_), 0, block.first, block.last), 0, 2) +
             length_.value_or(keys_) + (1 - queries_);
    Value scores = matmul(block.of_queries(q_), transpose(block.of_keys(k_))) * scale_;
    if (mask_) {
      const Value part = slice(block.of_queries(*mask_), 4, 0, block.keys);
      scores = part.dtype() == DType::boolean ? where(part, scores, -HUGE_VAL) : scores + part;
    }
    return ends ? where(iota(q_, block.keys) < *ends, scores, -HUGE_VAL) : scores;
  }

  std::int64_t heads_;
  std::int64_t queries_;
  std::int64_t keys_;
  bool causal_;
  double scale_;
  Value q_;
  Value k_;
  Value v_;
  std::optional<Value> mask_;
  std::optional<Value> length_;
  /// The results of attention_with_lse.
  struct Saved {
    Value y;
    Value lse;
  };
  std::optional<Saved> saved_;
};

Shape scores_of(const Values& inputs) {
  Shape shape = inputs[0].shape();
  shape[3] = inputs[1].shape()[2];
  return shape;
}

Value joined(const Values& blocks, const Shape& shape) {
  return reshape(blocks.size() == 1 ? blocks[0] : concat(blocks, 3), shape);
}

Value lengthened(const Value& x, std::size_t axis, std::int64_t size) {
  Shape after(x.shape().size(), 0);
  after[axis] = size - x.shape()[axis];
  return after[axis] == 0 ? x : pad(x, Shape(after.size(), 0), after);
}

}  // namespace

Values decompose_attention(const Values& inputs, const Attributes& attributes) {
  Shape result = inputs[0].shape();
  result[3] = inputs[2].shape()[3];
  if (element_count(scores_of(inputs)) == 0) return {zeros_like(inputs[0], result)};
  const Parts parts(inputs, attributes, false);
  Values blocks;
  for (const Block& block : parts.blocks())
    blocks.push_back(cast(parts.result(block), inputs[0].dtype()));
  return {joined(blocks, result)};
}

Values decompose_attention_with_lse(const Values& inputs, const Attributes& attributes) {
  Shape rows = inputs[0].shape();
  rows[3] = 1;
  const Value y = decompose_attention(inputs, attributes)[0];
  if (element_count(scores_of(inputs)) == 0) return {y, zeros_like(widened(y), rows) - HUGE_VAL};
  const Parts parts(inputs, attributes, false);
  Values blocks;
  for (const Block& block : parts.blocks()) blocks.push_back(parts.log_sum_exp(block));
  return {y, joined(blocks, rows)};
}

Values decompose_attention_grad(const Values& operands, const Attributes& attributes) {
  const Values inputs(operands.begin() + 1, operands.end());
  const Shape scores = scores_of(inputs);
  const DType dtype = inputs[0].dtype();
  Values totals;
  if (element_count(scores) == 0) {
    for (std::size_t i = 0; i < 3; ++i) totals.push_back(zeros_like(inputs[i], inputs[i].shape()));
    return totals;
  }
  const Parts parts(inputs, attributes, true);
  const Value dy = parts.grouped(widened(operands[0]));
  Values blocks;
  totals.resize(3);
  for (const Block& block : parts.blocks()) {
    const Values own = parts.gradients(block, dy);
    blocks.push_back(cast(own[0], dtype));
    for (const std::size_t i : {1, 2}) {
      const Value whole = lengthened(own[i], 2, scores[3]);
      totals[i] = block.first == 0 ? whole : totals[i] + whole;
    }
  }
  return {joined(blocks, inputs[0].shape()), cast(totals[1], dtype), cast(totals[2], dtype)};
}

Value score_gradient(const Value& dy, const Values& inputs, const Attributes& attributes) {
  const Shape scores = scores_of(inputs);
  if (element_count(scores) == 0) return {};
  const Parts parts(inputs, attributes, true);
  Values blocks;
  for (const Block& block : parts.blocks())
    blocks.push_back(
        lengthened(parts.gradients(block, parts.grouped(widened(dy)))[3], 4, scores[3]));
  return joined(blocks, scores);
}

}  // namespace kbay::detail
