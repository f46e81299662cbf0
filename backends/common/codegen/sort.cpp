#include "sort.hpp"

#include <fmt/format.h>

#include <ops/sequence.hpp>

#include "engines.hpp"
#include "formulas.hpp"
#include "texts.hpp"

namespace kbay::codegen {

Binding add_sort(Program& program, const SortedLines& sorted, const Binding* result) {
  // Must match kernels/sort.inc.
  enum class Task { start, merge, finish };
  constexpr Index kFirstRun = 64;

  const Index length = sorted.line.size;
  Loops loops = sorted.lines;
  Index items = length;
  for (auto loop = loops.rbegin(); loop != loops.rend(); items *= loop++->size)
    loop->strides.insert(loop->strides.end(), {items, 0});
  loops.push_back({length, {sorted.line.strides[0], sorted.line.strides[1], 0, 1}});
  loops = simplified(loops, 4, 3);

  const std::string name = fmt::format("kbay_sort_{}", name_of(sorted.dtype));
  const std::string types =
      fmt::format("#define ENTRY {}\ntypedef {} Element;\nenum {{ kIsFloat = {:d} }};\n{}", name,
                  name_of(compute_dtype_of(sorted.dtype)), sdk::is_float(sorted.dtype),
                  element_access(sorted.dtype, "Element"));
  Index run = kFirstRun;
  const auto launch = [&](Task task, Binding from, Binding to) {
    Arguments arguments(needs_wide_index(loops));
    for (const Index value :
         {Index{sorted.descending ? -1 : 0}, length, sorted.count, run, sorted.line.strides[0]})
      arguments.put_bits(value);
    arguments.put_axes(loops, 4);
    arguments.put(static_cast<Index>(task));
    program.launches.push_back({{name, arguments.definitions(4) + types + texts::sort},
                                divide_up(items, kThreads),
                                arguments.bytes(),
                                {from, to}});
  };
  Binding current{Binding::kWorkspace, program.workspace_bytes};
  Binding spare{Binding::kWorkspace, current.offset + items * kItemBytes};
  program.workspace_bytes += 2 * items * kItemBytes;
  launch(Task::start, sorted.input, current);
  for (; run < length; run *= 2, std::swap(current, spare)) launch(Task::merge, current, spare);
  if (result != nullptr) launch(Task::finish, current, *result);
  return current;
}

void propose_sort(const sdk::Proposal& proposal) {
  if (!sdk::is_argsort(proposal.graph, 0)) return proposal.decline("it runs argsort");
  proposal.offer_nodes({0}, KBAY_NOTE_CAPTURABLE);
}

Program lower_sort(const sdk::Graph& graph) {
  const kbay_node& node = graph.node(0);
  const kbay_tensor& x = graph.input(0);
  const Index axis = sdk::attribute(node, "axis")[0];
  const Binding result{node.outputs[0]};
  Program program;
  add_sort(program,
           {.input = {node.inputs[0]},
            .dtype = x.dtype,
            .lines = sdk::loops_across(graph, axis),
            .line = {x.shape[axis], {x.strides[axis], graph.output(0).strides[axis]}},
            .count = graph.output(0).shape[axis],
            .descending = sdk::attribute(node, "descending")[0] != 0},
           &result);
  return program;
}

}  // namespace kbay::codegen
