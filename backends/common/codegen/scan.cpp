#include <fmt/format.h>

#include <ops/sequence.hpp>

#include "engines.hpp"
#include "formulas.hpp"
#include "loops.hpp"
#include "texts.hpp"

namespace kbay::codegen {
namespace {

constexpr Index kChunk = 32;  // must match kernels/scan.inc

/// One level of a hierarchical scan: the input, and where its running totals go.
struct Level {
  kbay_dtype dtype;
  Binding from;
  Binding to;
  Loop along;  ///< the scanned axis; like `lines`, it has strides for `from` and `to`
  Loops lines;
};

// With several chunks, their totals are scanned recursively in the workspace.
void add_level(Program& program, const Level& level) {
  const Index chunks = divide_up(level.along.size, kChunk);
  const Index from_step = level.along.strides[0];
  const Index to_step = level.along.strides[1];
  Loops loops = level.lines;
  Index count = chunks;
  for (auto loop = loops.rbegin(); loop != loops.rend(); count *= loop++->size)
    loop->strides.insert(loop->strides.end(), {count, 0});
  loops.push_back({chunks, {kChunk * from_step, kChunk * to_step, 1, 1}});
  loops = simplified(loops, 4, 0);

  const kbay_dtype total = compute_dtype_of(level.dtype);
  const Binding totals{Binding::kWorkspace, program.workspace_bytes};
  const auto launch = [&](bool only_totals) {
    Arguments arguments(needs_wide_index(loops));
    for (const Index value : {from_step, to_step, level.along.size}) arguments.put_bits(value);
    arguments.put_axes(loops, 4);
    arguments.put(only_totals ? 1 : 0);
    const std::string name = fmt::format("kbay_scan_{}", name_of(level.dtype));
    const std::string types = fmt::format("#define ENTRY {}\ntypedef {} Total;\n{}", name,
                                          total == KBAY_I64 ? "u64" : name_of(total),
                                          element_access(level.dtype, "Total"));
    program.launches.push_back({{name, arguments.definitions(4) + types + texts::scan},
                                divide_up(iterations(loops), kThreads),
                                arguments.bytes(),
                                {level.from, level.to, totals}});
  };
  if (chunks > 1) {
    program.workspace_bytes += count * sdk::size_of(total);
    launch(true);
    add_level(program,
              {total, totals, totals, {chunks, {1, 1}}, {{count / chunks, {chunks, chunks}}}});
  }
  launch(false);
}

}  // namespace

void propose_scan(const sdk::Proposal& proposal) {
  if (!sdk::is_cumsum(proposal.graph, 0)) return proposal.decline("it runs cumsum");
  proposal.offer_nodes({0}, KBAY_NOTE_IN_PLACE | KBAY_NOTE_CAPTURABLE);
}

Program lower_scan(const sdk::Graph& graph) {
  const kbay_node& node = graph.node(0);
  const kbay_tensor& x = graph.input(0);
  const Index axis = sdk::attribute(node, "axis")[0];
  Program program;
  add_level(program, {x.dtype,
                      {node.inputs[0]},
                      {node.outputs[0]},
                      {x.shape[axis], {x.strides[axis], graph.output(0).strides[axis]}},
                      sdk::loops_across(graph, axis)});
  return program;
}

}  // namespace kbay::codegen
