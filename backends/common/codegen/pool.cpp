#include <fmt/format.h>

#include <ops/image.hpp>

#include "engines.hpp"
#include "formulas.hpp"
#include "loops.hpp"
#include "texts.hpp"

namespace kbay::codegen {

void propose_pool(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (const char* obstacle = sdk::Pooling::obstacle(graph)) return proposal.decline(obstacle);
  proposal.offer({.seconds = sdk::estimate_seconds(graph, {0}, 0, *proposal.target.device),
                  .notes = KBAY_NOTE_CAPTURABLE});
}

Program lower_pool(const sdk::Graph& graph) {
  const sdk::Pooling op(graph);
  const kbay_tensor& x = graph.input(0);
  const kbay_tensor& y = graph.output(0);
  Loops results;
  Loops inputs;
  for (int axis = 0; axis < 4; ++axis) {
    results.push_back(
        {y.shape[axis],
         {axis < 2 ? x.strides[axis] : 0, y.strides[axis], axis == 2 ? 1 : 0, axis == 3 ? 1 : 0}});
    inputs.push_back({x.shape[axis], {x.strides[axis]}});
  }
  results = simplified(results, 4, 1);
  const Index width =
      results[0].strides[3] != 0
          ? 1
          : vectorize(results,
                      std::min<Index>({x.alignment, y.alignment, 16}) / sdk::size_of(x.dtype),
                      x.strides[2] | x.strides[3]);
  Arguments arguments(needs_wide_index(results) || needs_wide_index(inputs));
  arguments.put_axes(results, 4);
  const sdk::Window& window = op.window;
  for (int side = 0; side < 2; ++side) {
    arguments.put({x.shape[2 + side], x.strides[2 + side], window.kernel[side], window.stride[side],
                   window.padding[side], window.dilation[side],
                   op.counts_padding ? window.padding[side] : 0});
  }
  arguments.put(op.averages ? 1 : 0);

  const std::string name = fmt::format("kbay_pool_{}", name_of(x.dtype));
  const std::string definitions =
      fmt::format("#define ENTRY {}\n{}", name, vector_access(x.dtype, width));
  return {{{{name, arguments.definitions(4) + definitions + texts::pool},
            divide_up(iterations(results), kThreads),
            arguments.bytes(),
            {{graph.node(0).inputs[0]}, {graph.node(0).outputs[0]}}}}};
}

}  // namespace kbay::codegen
