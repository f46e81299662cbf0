// Finds the nodes that one kernel over rows can run.
#pragma once

#include <kbay/sdk/fusion.hpp>
#include <optional>

namespace kbay::codegen {

/// The tensor whose rows a step works on.
struct Rows {
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> axes;  ///< along a row
  kbay_dtype real;                 ///< in which its composite ops and column sums compute

  [[nodiscard]] bool has_axis(std::int64_t axis) const {
    return std::ranges::count(axes, axis) > 0;
  }
  [[nodiscard]] bool is_shape_of(const kbay_tensor& tensor) const {
    return std::ranges::equal(sdk::shape(tensor), shape);
  }
};

struct RowFusion {
  Rows rows;
  sdk::Nodes nodes;
};

/// Whether the node is softmax, a norm, cross-entropy, or the gradient of one of the last two.
bool is_row_composite(const sdk::Graph& graph, int node);
/// Whether the node is a sum over all the rows, with a result for each column.
bool is_column_sum(const sdk::Graph& graph, int node, const Rows& rows);
/// The most of the first `limit` nodes that can be fused with node 0.
std::optional<RowFusion> find_row_fusion(const sdk::Graph& graph, int limit, bool with_column_sums);

}  // namespace kbay::codegen
