#include "slices.hpp"

namespace kbay::cpu {

Slices::Slices(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host)
    : x(graph.node(0).inputs[0]),
      index(graph.node(0).inputs[1]),
      from(graph.node(0).inputs[graph.op(0).ends_with("select") ? 0 : 2]),
      result(graph.node(0).outputs[0]),
      element(sdk::size_of(graph.output(0).dtype)),
      load(kernels.load(graph.output(0).dtype)),
      store(kernels.store(graph.output(0).dtype)) {
  const kbay_tensor& source = graph.tensor(from);
  const kbay_tensor& to = graph.output(0);
  const Index axis = sdk::attribute(graph.node(0), "axis")[0];
  limit = graph.input(0).shape[axis];
  const kbay_tensor& list = graph.input(0, 1);
  slices = {list.shape[list.rank - 1],
            {source.strides[axis], to.strides[axis], list.strides[list.rank - 1]}};

  std::vector<Loop> whole;
  for (int other = 0; other < to.rank; ++other) {
    whole.push_back({to.shape[other], {graph.input(0).strides[other], to.strides[other]}});
    if (other != axis)
      outer.push_back({to.shape[other], {source.strides[other], to.strides[other]}});
  }
  if (!graph.op(0).ends_with("select"))
    copy.emplace(Program(to.dtype, kernels), whole, std::nullopt, kernels, host);
  std::ranges::stable_sort(outer, std::greater(),
                           [](const Loop& loop) { return std::abs(loop.strides[1]); });
  outer = merged(outer);
  if (outer.empty()) return;
  // Going element by element is faster if the indexed axis is innermost or rows are very short,
  // as long as there are enough indices to pay for a loop.
  constexpr Index kShort = 4;
  const bool is_inner = std::abs(outer.back().strides[1]) < std::abs(slices.strides[1]);
  if (slices.size > kShort && (!is_inner || outer.back().size <= kShort)) return;
  row = outer.back();
  outer.pop_back();
}

void Slices::copy_operand(const kbay_run& run) const {
  char* const bases[] = {sdk::address(run.buffers[x]), sdk::address(run.buffers[result])};
  if (copy && bases[0] != bases[1]) copy->run(bases, sdk::address(run.workspace));
}

}  // namespace kbay::cpu
