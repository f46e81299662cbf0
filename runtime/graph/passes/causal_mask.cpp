// Recognizes the masks that tril, triu and comparisons of arange make.
#include "graph/passes/causal_mask.hpp"

#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/passes/algebra.hpp"

namespace kbay::detail {
namespace {

constexpr int kMostOps = 8;

bool ends_with(const Shape& shape, const Shape& end) {
  return element_count(shape) == element_count(end) && shape.size() >= end.size() &&
         std::equal(end.rbegin(), end.rend(), shape.rbegin());
}

/// n, if `positions` counts up from n along the first axis of `shape`.
std::optional<double> first_position(Expr positions, const Shape& shape) {
  if (positions.dtype() != DType::i64 || !ends_with(positions.shape(), shape)) return std::nullopt;
  double offset = 0;
  for (int hop = 0; hop < kMostOps && !positions.is("iota"); ++hop) {
    const Affine form = affine_of(positions, true);
    if (form.scale != 1) return std::nullopt;
    offset += form.offset;
    positions = form.inner;
  }
  return positions.is("iota") ? std::optional(offset) : std::nullopt;
}

/// Whether a comparison of query positions with key positions gives the causal mask.
bool is_causal_comparison(Expr test, bool visible, std::int64_t queries, std::int64_t keys) {
  const bool is_less = test.is("lt") || test.is("le");
  const bool is_strict = test.is("lt") || test.is("gt");
  if (!is_less && !is_strict && !test.is("ge")) return false;
  // A key is visible if key <= query, or if not query < key.
  const std::size_t key_side = is_less == visible ? 0 : 1;
  const std::optional<double> key = first_position(test[key_side], {keys});
  const std::optional<double> query = first_position(test[1 - key_side], {queries, 1});
  return key && query &&
         *query - *key - (is_strict == visible ? 1 : 0) == static_cast<double>(keys - queries);
}

}  // namespace

bool is_causal_mask(Expr flags, bool visible, const Shape& scores) {
  const Shape matrix(scores.end() - 2, scores.end());
  if (matrix[0] > matrix[1]) return false;  // the first queries would see no key
  flags = without_broadcast(flags);
  for (int hop = 0; hop < kMostOps && ends_with(flags.shape(), matrix); ++hop) {
    if (flags.is("reshape") || flags.is("cast") ||
        (flags.is("where") && flags[1].number() == 1 && flags[2].number() == 0)) {
      flags = flags[0];
    } else if ((flags.is("eq") || flags.is("ne")) && flags[1].number() == 0) {
      visible = visible != flags.is("eq");
      flags = flags[0];
    } else {
      return is_causal_comparison(flags, visible, matrix[0], matrix[1]);
    }
  }
  return false;
}

}  // namespace kbay::detail
