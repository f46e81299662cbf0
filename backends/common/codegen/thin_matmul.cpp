#include <fmt/format.h>

#include "engines.hpp"
#include "formulas.hpp"
#include "loops.hpp"
#include "texts.hpp"

namespace kbay::codegen {

void propose_thin_matmul(const sdk::Proposal& proposal) {
  // With more rows, converting the weights once is cheaper than rereading them for each row block.
  constexpr Index kMostRows = 16;
  const sdk::Graph& graph = proposal.graph;
  if (!graph.matches(0, {"mixed_matmul"}) || graph.output(0).dtype != KBAY_F32 ||
      !sdk::is_half(graph.input(0, 1).dtype) ||
      graph.output(0).shape[graph.output(0).rank - 2] > kMostRows)
    return proposal.decline("it runs up to 16 rows of f32 times half weights");
  proposal.offer({.seconds = sdk::estimate_seconds(graph, {0}, sdk::matmul_flops(graph, 0),
                                                   *proposal.target.device),
                  .notes = KBAY_NOTE_CAPTURABLE});
}

Program lower_thin_matmul(const sdk::Graph& graph) {
  constexpr Index kRows = 4;  // must match kernels/thin_matmul.inc
  const kbay_tensor& a = graph.input(0, 0);
  const kbay_tensor& b = graph.input(0, 1);
  const kbay_tensor& c = graph.output(0);
  const int rows = c.rank - 2;
  const int columns = c.rank - 1;
  Loops batch;
  for (int axis = 0; axis < rows; ++axis)
    batch.push_back({c.shape[axis], {a.strides[axis], b.strides[axis], c.strides[axis]}});
  batch = simplified(batch, 3, 2);
  Loops all = batch;
  all.insert(all.end(), {{c.shape[rows], {a.strides[rows], 0, c.strides[rows]}},
                         {c.shape[columns], {0, b.strides[columns], c.strides[columns]}},
                         {a.shape[columns], {a.strides[columns], b.strides[rows], 0}}});

  const bool depth_is_inner = std::abs(b.strides[rows]) < std::abs(b.strides[columns]);
  const Index row_blocks = divide_up(c.shape[rows], kRows);
  const Index column_blocks = divide_up(c.shape[columns], depth_is_inner ? 8 : 32);
  Arguments arguments(needs_wide_index(all));
  arguments.put_axes(batch, 3);
  arguments.put({c.shape[rows], c.shape[columns], a.shape[columns], a.strides[rows],
                 a.strides[columns], b.strides[rows], b.strides[columns], c.strides[rows],
                 c.strides[columns], depth_is_inner ? 1 : 0, row_blocks, column_blocks});
  const std::string name = fmt::format("kbay_thin_matmul_{}", name_of(b.dtype));
  const kbay_node& node = graph.node(0);
  return {{{{name, fmt::format("#define ENTRY {}\n{}{}{}", name, arguments.definitions(3),
                               element_access(b.dtype, "f32"), texts::thin_matmul)},
            iterations(batch) * row_blocks * column_blocks,
            arguments.bytes(),
            {{node.inputs[0]}, {node.inputs[1]}, {node.outputs[0]}}}}};
}

}  // namespace kbay::codegen
