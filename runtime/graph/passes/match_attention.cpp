// match_attention: recognizes softmax(q @ transpose(k) * scale + mask) @ v, and KV heads that are
// repeated for grouped-query attention.
#include <kbay/ops.hpp>

#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/passes/algebra.hpp"
#include "graph/passes/causal_mask.hpp"

namespace kbay::detail {
namespace {

/// Strips a literal factor from `x`, and multiplies `scale` by it.
Expr without_scale(Expr x, double& scale) {
  const Affine form = x.uses() == 1 ? affine_of(x) : Affine{x};
  if (form.offset != 0) return x;
  scale *= form.scale;
  return form.inner;
}

/// What softmax is applied to.
struct Scores {
  Expr product;
  double scale = 1;
  std::optional<Expr> mask{};
  std::optional<Expr> bias{};  ///< added before a float mask
  /// For a bool mask: the value that marks a visible key, and the score given to a masked key.
  bool visible = true;
  double fill = 0;
};

std::optional<Scores> unmasked_scores(Expr logits) {
  double scale = 1;
  const Expr product = without_scale(logits, scale);
  return product.is_single_use("matmul") ? std::optional(Scores{product, scale}) : std::nullopt;
}

std::optional<Scores> biased_scores(Expr logits) {
  if (!logits.is_single_use("add")) return std::nullopt;
  for (const std::size_t side : {0, 1}) {
    std::optional<Scores> scores = unmasked_scores(logits[side]);
    if (!scores) continue;
    scores->bias = without_broadcast(logits[1 - side]);
    return scores;
  }
  return std::nullopt;
}

/// Whether this score is negative enough to mask a key, giving it a softmax weight of 0.
bool hides(std::optional<double> score, DType dtype) {
  return score && *score <= -std::min(0.99e9, traits_of(dtype).largest);
}

std::optional<Scores> scores_of(Expr logits) {
  const bool selects = logits.is_single_use("where");
  if (!selects && !logits.is_single_use("add")) return unmasked_scores(logits);
  for (const std::size_t side : {0, 1}) {
    const std::size_t first = selects ? 1 : 0;
    std::optional<Scores> scores = unmasked_scores(logits[first + side]);
    if (!scores && !selects) scores = biased_scores(logits[side]);
    const Expr other = logits[first + 1 - side];
    if (!scores || (selects && !hides(other.number(), logits.dtype()))) continue;
    scores->mask = without_broadcast(selects ? logits[0] : other);
    scores->visible = side == 0;
    scores->fill = other.number().value_or(0);
    return scores;
  }
  return std::nullopt;
}

bool is_causal(const Scores& scores) {
  const Expr mask = *scores.mask;
  const Shape shape = scores.product.shape();
  if (mask.dtype() == DType::boolean) return is_causal_mask(mask, scores.visible, shape);
  if (!mask.is("where") || scores.bias) return false;
  const bool visible = mask[1].number() == 0;
  return mask[visible ? 1 : 2].number() == 0 &&
         hides(mask[visible ? 2 : 1].number(), mask.dtype()) &&
         is_causal_mask(mask[0], visible, shape);
}

/// The attention op gives zeros for a fully masked query. The written-out form gives NaN, or the
/// mean of V if the fill value is finite. This adjusts the mask and the queries to preserve that.
Value mask_for(const Scores& scores, Value& q) {
  const Value mask =
      scores.bias ? scores.bias->value() + scores.mask->value() : scores.mask->value();
  if (mask.dtype() != DType::boolean) return mask + max(mask, {-1}, true) * 0;
  const Value shown = scores.visible ? mask : logical_not(mask);
  const Value sees_a_key = any(shown, {-1}, true);
  q = where(sees_a_key, q, std::isinf(scores.fill) ? NAN : 0);
  return logical_or(shown, logical_not(sees_a_key));
}

Value as_rank_four(const Value& x) {
  Shape shape = x.shape();
  if (shape.size() == 4) return x;
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  return reshape(x, shape);
}

/// The original KV heads, if `x` repeats each for a group of consecutive query heads.
std::optional<Value> distinct_heads(Expr x) {
  if (!x.is("reshape") || !x[0].is("broadcast")) return std::nullopt;
  const Shape all = x.shape();
  const Shape groups = x[0].shape();
  if (all.size() != 4 || groups.size() != 5 || groups[0] != all[0] || element_count(all) == 0 ||
      groups[3] != all[2] || groups[4] != all[3] ||
      x[0][0].shape() != Shape{all[0], groups[1], 1, all[2], all[3]})
    return std::nullopt;
  return reshape(x[0][0].value(), {all[0], groups[1], all[2], all[3]});
}

/// Replaces k and v by their original heads, if both are repeated in the same way.
bool share_heads(Expr keys, Expr values, Value& k, Value& v) {
  const std::optional<Value> own_keys = distinct_heads(keys);
  const std::optional<Value> own_values = distinct_heads(values);
  if (!own_keys || !own_values || own_keys->shape()[1] != own_values->shape()[1]) return false;
  k = *own_keys;
  v = *own_values;
  return true;
}

Value as_attention(Expr root) {
  const Expr weights = root[0];
  const Shape shape = weights.shape();
  if (!weights.is_single_use("softmax") || shape.size() > 4 || root.shape().size() > 4 ||
      weights.attribute<std::int64_t>("axis") + 1 != std::ssize(shape))
    return {};
  std::optional<Scores> scores = scores_of(weights[0]);
  if (!scores || scores->product.shape() != shape || element_count(shape) == 0) return {};
  const Expr turned = without_scale(scores->product[1], scores->scale);
  Value q = as_rank_four(without_scale(scores->product[0], scores->scale).value());
  Value k = as_rank_four(transpose(turned.value()));
  Value v = as_rank_four(root[1].value());
  if (turned.is("transpose") ||
      (turned.is("permute") && turned.attribute<Axes>("axes") == Axes{0, 1, 3, 2}))
    share_heads(turned[0], root[1], k, v);
  const auto serves_q = [&](const Value& x) {
    return x.shape()[0] <= q.shape()[0] && x.shape()[1] <= q.shape()[1];
  };
  if (!serves_q(k) || !serves_q(v) || k.shape()[1] != v.shape()[1] ||
      !(scores->scale > 0 && std::isnormal(static_cast<float>(scores->scale))))
    return {};

  AttentionOptions options{.causal = scores->mask && is_causal(*scores), .scale = scores->scale};
  if (scores->mask && !options.causal) options.mask = mask_for(*scores, q);
  return reshape(attention(q, k, v, options), root.shape());
}

Value with_shared_heads(Expr root) {
  const Node node = *root.producer();
  std::vector<Value> operands;
  while (operands.size() < node.inputs.size()) operands.push_back(root[operands.size()].value());
  return share_heads(root[1], root[2], operands[1], operands[2])
             ? apply_one("attention", operands, node.attributes)
             : Value();
}

}  // namespace

int match_attention(Rewriter& rewriter) {
  return rewriter.sweep([&](Expr root) -> Value {
    if (root.is("attention")) return with_shared_heads(root);
    // In the written-out form, a NaN in a masked row of V propagates as 0 * NaN. The op may drop
    // it.
    return root.is("matmul") && !rewriter.exact_specials ? as_attention(root) : Value();
  });
}

}  // namespace kbay::detail
