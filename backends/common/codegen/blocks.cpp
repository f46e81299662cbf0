// Products of a few rows with block-quantized weights, and the dequantization that more rows need.
#include <fmt/format.h>

#include "base/block_format.hpp"
#include "engines.hpp"
#include "loops.hpp"
#include "texts.hpp"

namespace kbay::codegen {
namespace {

/// Asks for a dense copy unless the tensor is one with enough alignment.
void require_dense(sdk::Offer& offer, const sdk::Graph& graph, int id, Index alignment) {
  sdk::Layout layout = sdk::dense_layout(graph, id);
  if (sdk::has_strides(graph.tensor(id), layout) && graph.tensor(id).alignment >= alignment) return;
  layout.alignment = alignment;
  offer.layouts.push_back(layout);
}

}  // namespace

void propose_blocks(const sdk::Proposal& proposal) {
  // With more rows, dequantizing once for a library's GEMM is cheaper.
  constexpr Index kMostRows = 32;
  constexpr Index kLongestRow = 1 << 15;  // bounds the rounding error
  const sdk::Graph& graph = proposal.graph;
  const detail::BlockTraits* const format = detail::block_format_of(graph.op(0));
  const bool multiplies = format != nullptr && graph.op(0) == format->matmul;
  if (format == nullptr || !graph.understands(0, {}) || graph.output(0).dtype != KBAY_F32 ||
      (multiplies &&
       (graph.input(0).shape[0] > kMostRows || graph.input(0).shape[1] > kLongestRow)))
    return proposal.decline(
        "it dequantizes, and multiplies up to 32 rows of f32 by quantized weights");
  const kbay_node& node = graph.node(0);
  sdk::Offer offer{.seconds = sdk::estimate_seconds(graph, {0}, 0, *proposal.target.device),
                   .notes = KBAY_NOTE_CAPTURABLE};
  require_dense(offer, graph, node.inputs[node.input_count - 1], 2);
  require_dense(offer, graph, multiplies ? node.inputs[0] : node.outputs[0], 16);
  proposal.offer(offer);
}

Program lower_blocks(const sdk::Graph& graph) {
  constexpr Index kWarps = kThreads / 32;
  const detail::BlockTraits& format = *detail::block_format_of(graph.op(0));
  const kbay_node& node = graph.node(0);
  const kbay_tensor& w = graph.input(0, node.input_count - 1);
  const kbay_tensor& y = graph.output(0);
  const Index row_bytes = w.shape[w.rank - 1];
  const Index runs = row_bytes / format.bytes * format.elements / 8;
  const bool multiplies = graph.op(0) == format.matmul;
  const Index held = multiplies ? (y.shape[0] == 1 ? 1 : 4) : 0;
  const Index weight_rows =
      multiplies ? w.shape[0] : sdk::element_count(w) / std::max<Index>(row_bytes, 1);
  Arguments arguments(true);
  arguments.put(
      {runs, weight_rows, row_bytes, y.shape[0], runs * 8, y.strides[0], y.strides[y.rank - 1]});
  const std::string name = fmt::format("kbay_{}", graph.op(0));
  return {{{{name, fmt::format("#define ENTRY {}\nenum {{ kFormat = {}, kElements = {}, kBytes = "
                               "{}, kRows = {} }};\n{}",
                               name, static_cast<int>(format.format), format.elements, format.bytes,
                               held, texts::blocks)},
            multiplies ? divide_up(y.shape[0], held) * divide_up(weight_rows, kWarps)
                       : divide_up(runs * weight_rows, kThreads),
            arguments.bytes(),
            {{node.inputs[0]}, {node.inputs[node.input_count - 1]}, {node.outputs[0]}}}}};
}

}  // namespace kbay::codegen
