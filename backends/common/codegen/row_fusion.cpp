#include "row_fusion.hpp"

#include <ops/sequence.hpp>
#include <set>

#include "engines.hpp"
#include "formulas.hpp"
#include "row_program.hpp"

namespace kbay::codegen {
namespace {

// A thread adds up one total for each tile of a row, so this bounds the rounding error.
constexpr Index kLongestReduction = 1 << 18;

Rows rows_of(const sdk::Graph& graph, int node) {
  const kbay_tensor& x = graph.input(node, graph.op(node).ends_with("_grad") ? 1 : 0);
  const sdk::Sizes given =
      sdk::attribute(graph.node(node), sdk::is_reduction(graph, node) ? "axes" : "axis");
  Rows rows{{x.shape, x.shape + x.rank},
            {given.begin(), given.end()},
            sdk::is_float(x.dtype) ? compute_dtype_of(x.dtype) : KBAY_F32};
  if (graph.op(node).find("norm") != std::string_view::npos) rows.axes = {x.rank - 1};
  return rows;
}

Index length_of(const Rows& rows) {
  Index length = 1;
  for (const Index axis : rows.axes) length *= rows.shape[axis];
  return length;
}

/// Whether the tensor has one element for each row, with or without the row's axes.
bool is_statistic(const kbay_tensor& tensor, const Rows& rows, bool keeps_axes) {
  std::vector<Index> shape;
  for (Index axis = 0; axis < std::ssize(rows.shape); ++axis) {
    if (keeps_axes || !rows.has_axis(axis))
      shape.push_back(rows.has_axis(axis) ? 1 : rows.shape[axis]);
  }
  return std::ranges::equal(sdk::shape(tensor), shape);
}

bool fits(const sdk::Graph& graph, int node, const Rows& rows) {
  if (is_row_composite(graph, node) || sdk::is_reduction(graph, node)) {
    const Rows own = rows_of(graph, node);
    if (own.shape != rows.shape || own.axes != rows.axes) return false;
    if (is_row_composite(graph, node)) return own.real == rows.real;
    return !rows.axes.empty() && length_of(rows) > 0 && length_of(rows) <= kLongestReduction;
  }
  if (rows.shape.empty() || length_of(rows) == 0) return false;
  const kbay_tensor& result = graph.output(node);
  if (graph.matches(node, {"broadcast"}, {"shape"}))
    return is_statistic(graph.input(node), rows, true) && rows.is_shape_of(result);
  return is_pointwise(graph, node) &&
         (rows.is_shape_of(result) || is_statistic(result, rows, true) ||
          is_statistic(result, rows, false));
}

sdk::Nodes accepted_nodes(const sdk::Graph& graph, const Rows& rows, const std::set<int>& banned,
                          int limit, std::size_t most_column_sums) {
  sdk::Nodes nodes;
  std::set<int> column_sums;
  for (int node = 0; node < limit; ++node) {
    const auto inputs = sdk::inputs(graph.node(node));
    const bool is_norm = graph.op(node).find("norm") != std::string_view::npos;
    const std::size_t first_list =
        !is_norm ? inputs.size() : (graph.op(node).ends_with("_grad") ? 2 : 1);
    bool is_ready = !banned.contains(node);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const int producer = graph.tensor(inputs[i]).producer;
      is_ready = is_ready && (producer < 0 || (i < first_list && sdk::holds(nodes, producer) &&
                                               !column_sums.contains(producer)));
    }
    if (!is_ready) continue;
    if (column_sums.size() < most_column_sums && is_column_sum(graph, node, rows)) {
      column_sums.insert(node);
    } else if (!fits(graph, node, rows)) {
      continue;
    }
    nodes.push_back(node);
  }
  return nodes;
}

}  // namespace

bool is_row_composite(const sdk::Graph& graph, int node) {
  return sdk::RowOp::is_at(graph, node) || sdk::RowGradient::is_at(graph, node);
}

bool is_column_sum(const sdk::Graph& graph, int node, const Rows& rows) {
  if (!graph.matches(node, {"sum"}, {"axes", "keepdims"})) return false;
  const kbay_tensor& x = graph.input(node);
  const sdk::Sizes axes = sdk::attribute(graph.node(node), "axes");
  return rows.is_shape_of(x) && rows.axes == std::vector<Index>{x.rank - 1} && x.rank > 1 &&
         std::ssize(axes) == x.rank - 1 && axes.back() == x.rank - 2 && sdk::element_count(x) > 0 &&
         compute_dtype_of(x.dtype) == rows.real;
}

std::optional<RowFusion> find_row_fusion(const sdk::Graph& graph, int limit,
                                         bool with_column_sums) {
  // The rows are those of a composite op if there is one, and else of a reduction, if possible
  // along the last axis.
  std::vector<std::pair<int, int>> leaders;
  for (int node = 0; node < limit; ++node) {
    if (is_row_composite(graph, node)) leaders.emplace_back(0, node);
    if (!sdk::is_reduction(graph, node)) continue;
    leaders.emplace_back(rows_of(graph, node).has_axis(graph.input(node).rank - 1) ? 1 : 2, node);
  }
  std::ranges::sort(leaders);
  for (const auto& [preference, leader] : leaders) {
    RowFusion fusion{rows_of(graph, leader), {}};
    // A broadcast is free as a view, so it must not be written to memory.
    const auto is_written = [&](int node) {
      return graph.op(node) == "broadcast" &&
             sdk::leaves(graph, fusion.nodes, graph.node(node).outputs[0]);
    };
    for (std::set<int> banned;;) {
      fusion.nodes = accepted_nodes(graph, fusion.rows, banned, limit,
                                    with_column_sums ? RowProgram::kMostColumnSums : 0);
      const auto written = std::ranges::find_if(fusion.nodes, is_written);
      if (written == fusion.nodes.end()) break;
      banned.insert(*written);
    }
    if (sdk::holds(fusion.nodes, 0) && sdk::holds(fusion.nodes, leader)) return fusion;
  }
  return std::nullopt;
}

}  // namespace kbay::codegen
