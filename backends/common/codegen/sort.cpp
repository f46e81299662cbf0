#include <fmt/format.h>

#include <ops/sequence.hpp>

#include "engines.hpp"
#include "formulas.hpp"
#include "loops.hpp"
#include "texts.hpp"

namespace kbay::codegen {

void propose_sort(const sdk::Proposal& proposal) {
  if (!sdk::is_argsort(proposal.graph, 0)) return proposal.decline("it runs argsort");
  proposal.offer_nodes({0}, KBAY_NOTE_CAPTURABLE);
}

Program lower_sort(const sdk::Graph& graph) {
  // Must match kernels/sort.inc.
  enum class Task { start, merge, finish };
  constexpr Index kItemBytes = 16;

  const kbay_node& node = graph.node(0);
  const kbay_tensor& x = graph.input(0);
  const Index axis = sdk::attribute(node, "axis")[0];
  const Index length = x.shape[axis];
  const Index flip = sdk::attribute(node, "descending")[0] != 0 ? -1 : 0;
  Loops loops = sdk::loops_across(graph, axis);
  Index items = length;
  for (auto loop = loops.rbegin(); loop != loops.rend(); items *= loop++->size)
    loop->strides.insert(loop->strides.end(), {items, 0});
  loops.push_back({length, {x.strides[axis], graph.output(0).strides[axis], 0, 1}});
  loops = simplified(loops, 4, 3);

  const std::string name = fmt::format("kbay_sort_{}", name_of(x.dtype));
  const std::string types =
      fmt::format("#define ENTRY {}\ntypedef {} Element;\nenum {{ kIsFloat = {:d} }};\n{}", name,
                  name_of(compute_dtype_of(x.dtype)), sdk::is_float(x.dtype),
                  element_access(x.dtype, "Element"));
  Program program{.workspace_bytes = 2 * items * kItemBytes};
  Index run = 1;
  const auto launch = [&](Task task, Binding from, Binding to) {
    Arguments arguments(needs_wide_index(loops));
    for (const Index value : {flip, length, graph.output(0).shape[axis], run})
      arguments.put_bits(value);
    arguments.put_axes(loops, 4);
    arguments.put(static_cast<Index>(task));
    program.launches.push_back({{name, arguments.definitions(4) + types + texts::sort},
                                divide_up(items, kThreads),
                                arguments.bytes(),
                                {from, to}});
  };
  Binding sorted{};
  Binding spare{Binding::kWorkspace, items * kItemBytes};
  launch(Task::start, {node.inputs[0]}, sorted);
  for (; run < length; run *= 2, std::swap(sorted, spare)) launch(Task::merge, sorted, spare);
  launch(Task::finish, sorted, {node.outputs[0]});
  return program;
}

}  // namespace kbay::codegen
