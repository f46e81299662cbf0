// match_group_norm: a layer norm of an image's groups of channels becomes normalize_groups, which
// reads the image in any layout and takes an epilogue. Only where the backend has that op.
#include <kbay/ops.hpp>

#include "base/layout.hpp"
#include "graph/gradient.hpp"
#include "graph/passes/rewriter.hpp"

namespace kbay::detail {
namespace {

/// Rows this long are no tokens' features, even if no reshape shows that they come from an image.
constexpr std::int64_t kLongRow = 4096;

Expr without_reshapes(Expr x) {
  while (x.is("reshape")) x = x[0];
  return x;
}

/// A view of `image` that normalize_groups takes, or an empty Value if its groups are not the rows.
Value as_image(Expr image, const Shape& rows) {
  const Shape shape = image.shape();
  if (shape.size() < 3 || shape[0] != rows[0] || shape[1] % rows[1] != 0) return {};
  return shape.size() == 4 ? image.value() : reshape(image.value(), {shape[0], shape[1], 1, -1});
}

/// A layer norm with no scale and no bias, whose rows are [N, groups].
bool is_plain_norm(Expr norm) {
  return norm.is("layer_norm") && !norm.attribute<bool>("bias") && norm[1].number() == 1 &&
         element_count(norm.shape()) > 0;
}

Value as_group_norm(Expr root, const IsOffered& is_offered) {
  if (!is_plain_norm(root)) return {};
  const Expr source = without_reshapes(root[0]);
  const Shape shape = source.shape();
  const std::int64_t length = root.shape().back();
  if (shape.size() < 3 || element_count(shape) / shape[0] % length != 0) return {};
  const Shape rows{shape[0], element_count(shape) / shape[0] / length};
  if (length < kLongRow &&
      (shape.size() < 4 || length < element_count(shape) / shape[0] / shape[1]))
    return {};
  const Value image = as_image(source, rows);
  if (!is_tensor(image)) return {};
  const Value y = apply_one("normalize_groups", {image},
                            {{"groups", rows[1]}, {"eps", root.attribute<double>("eps")}});
  return is_offered(y) ? reshape(y, root.shape()) : Value();
}

/// The normalize_groups that `image` comes from, through at most a scale and a bias.
std::optional<Expr> norm_behind(Expr image) {
  for (int hop = 0; hop < 2 && (image.is("mul") || image.is("add")); ++hop) {
    if (image[0].shape() != image.shape()) return std::nullopt;
    image = image[0];
  }
  return image.is("normalize_groups") ? std::optional(image) : std::nullopt;
}

/// Moves a scale or a bias for each group, as exporters write it, from the rows to the image.
Value with_group_operand(Expr root) {
  if (!root[0].is_single_use("reshape")) return {};
  const Expr image = without_reshapes(root[0]);
  const std::optional<Expr> norm = norm_behind(image);
  const Shape rows = root.shape();
  const Shape list = root[1].shape();
  if (!norm || rows.size() != 3 || rows[0] != image.shape()[0] ||
      rows[1] != norm->attribute<std::int64_t>("groups") || list.size() < 2 ||
      list[list.size() - 2] != rows[1] || element_count(list) != rows[1])
    return {};
  const std::int64_t channels = image.shape()[1];
  const Value each =
      broadcast(reshape(root[1].value(), {rows[1], 1}), {rows[1], channels / rows[1]});
  // An explicit copy is made ahead of the norm, which can then be fused with the op.
  const Value operand = reshape(apply_one("copy", {each}), {channels, 1, 1});
  return reshape(root.is("mul") ? image.value() * operand : image.value() + operand, rows);
}

}  // namespace

int match_group_norm(Rewriter& rewriter) {
  return rewriter.sweep([&](Expr root) -> Value {
    if (root.is("mul") || root.is("add")) return with_group_operand(root);
    // Reshaping back cancels, so that the image keeps its layout.
    if (root.is("reshape") && root[0].is("reshape")) {
      const Expr image = without_reshapes(root);
      return norm_behind(image) ? reshape(image.value(), root.shape()) : Value();
    }
    return as_group_norm(root, rewriter.is_offered);
  });
}

}  // namespace kbay::detail
