#include <ops/sequence.hpp>

#include "engines.hpp"
#include "formulas.hpp"
#include "lower_chain.hpp"
#include "sort.hpp"
#include "texts.hpp"

namespace kbay::codegen {
namespace {

/// Must match the enum in kernels/index.inc.
enum class Task { select, copy, copy_sorted };

struct Move {
  Task task;
  Index limit;
  Index index_step;
  Loops pieces;  ///< strides: source bytes, destination bytes, index position
  Index picked_step = 0;
  Index bytes = 0;
  bool holds_bools = false;
  Index slice_step = 0;
  Index count = 0;
};

Launch launch_of(const Move& move, Binding from, Binding to, Binding indices) {
  Arguments arguments(needs_wide_index(move.pieces));
  for (const Index value :
       {move.limit, move.picked_step, move.index_step, move.slice_step, move.count})
    arguments.put_bits(value);
  arguments.put_axes(move.pieces, 3);
  arguments.put({static_cast<Index>(move.task), move.bytes, move.holds_bools ? 1 : 0});
  return {{"kbay_index", "#define ENTRY kbay_index\n" + arguments.definitions(3) + texts::index},
          divide_up(iterations(move.pieces), kThreads),
          arguments.bytes(),
          {from, to, indices, {Binding::kFault}}};
}

/// Merges adjacent elements into the widest aligned accesses, of up to 16 bytes.
void widen(Move& move, Index alignment) {
  Loop& row = move.pieces[0];
  if (move.holds_bools || row.strides != std::vector<Index>{move.bytes, move.bytes, 0}) return;
  const Index length = row.size * move.bytes;
  Index bytes = sdk::alignment_at(length | move.picked_step | move.slice_step,
                                  std::min<Index>(alignment, 16));
  for (const Loop& loop : std::span(move.pieces).subspan(1))
    bytes = sdk::alignment_at(loop.strides[0] | loop.strides[1], bytes);
  row = {length / bytes, {bytes, bytes, 0}};
  move.bytes = bytes;
}

/// Returns the place of an Item for each index.
Binding sort_indices(Program& program, const sdk::Graph& graph) {
  const kbay_tensor& index = graph.input(0, 1);
  const Index count = index.shape[0];
  return add_sort(program,
                  {{graph.node(0).inputs[1]}, KBAY_I64, {}, {count, {index.strides[0], 0}}, count});
}

/// Appends the launches of index_add that run after x has been copied to the result.
void add_slices(Program& program, const sdk::Graph& graph) {
  constexpr Index kChunk = 64;  // must match kernels/scatter.inc
  const kbay_node& node = graph.node(0);
  const Index along = sdk::attribute(node, "axis")[0];
  const kbay_tensor& from = graph.input(0, 2);
  const kbay_tensor& to = graph.output(0);
  const Index count = from.shape[along];
  const Index later_chunks = std::max<Index>(count - 1, 0) / kChunk;
  Loops elements(to.rank);
  Index slice_elements = 1;
  for (int axis = to.rank; axis-- > 0;) {
    if (axis == along) continue;
    elements[axis] = {from.shape[axis], {from.strides[axis], to.strides[axis], 0, slice_elements}};
    slice_elements *= from.shape[axis];
  }
  const Binding items = sort_indices(program, graph);
  const Index partials = program.workspace_bytes - items.offset;
  const kbay_dtype real = compute_dtype_of(to.dtype);
  program.workspace_bytes += later_chunks * slice_elements * sdk::size_of(real);

  const std::string name = std::string("kbay_index_add_") + name_of(to.dtype);
  for (const bool sums_partials : {true, false}) {
    elements[along] = {sums_partials ? later_chunks : count, {0, 0, 1, 0}};
    Loops loops = simplified(elements, 4, 1);
    const Index width = loops[0].strides[3] != 1
                            ? 1
                            : vectorize(loops,
                                        std::min<Index>({from.alignment, to.alignment, 16}) /
                                            sdk::size_of(to.dtype),
                                        from.strides[along] | to.strides[along]);
    Arguments arguments(needs_wide_index(loops));
    for (const Index value :
         {from.strides[along], to.strides[along], to.shape[along], count, partials, slice_elements})
      arguments.put_bits(value);
    arguments.put_axes(loops, 4);
    arguments.put(sums_partials ? 1 : 0);
    program.launches.push_back({{name, "#define ENTRY " + name + "\n" + arguments.definitions(4) +
                                           vector_access(to.dtype, width) + texts::scatter},
                                divide_up(iterations(loops), kThreads),
                                arguments.bytes(),
                                {{node.inputs[2]}, {node.outputs[0]}, items, {Binding::kFault}}});
  }
}

}  // namespace

void propose_index(const sdk::Proposal& proposal) {
  sdk::offer_indexing(proposal, KBAY_NOTE_CAPTURABLE | KBAY_NOTE_BATCHES);
}

Program lower_index(const sdk::Graph& graph) {
  const kbay_node& node = graph.node(0);
  const bool selects = graph.op(0) == "index_select";
  const Index along = sdk::attribute(node, "axis")[0];
  const int source = node.inputs[selects ? 0 : 2];
  const kbay_tensor& x = graph.input(0);
  const kbay_tensor& index = graph.input(0, 1);
  const kbay_tensor& from = graph.tensor(source);
  const kbay_tensor& to = graph.output(0);
  const Index size = sdk::size_of(to.dtype);
  const bool sorts = !selects && index.shape[0] > 1;

  Loops pieces;
  for (int axis = 0; axis < to.rank; ++axis) {
    Loop& loop = pieces.emplace_back(Loop{(selects ? to : from).shape[axis],
                                          {from.strides[axis] * size, to.strides[axis] * size, 0}});
    if (axis != along) continue;
    loop.strides[selects ? 0 : 1] = 0;
    if (sorts) loop.strides[0] = 0;
    loop.strides[2] = 1;
  }
  Move move{selects ? Task::select : (sorts ? Task::copy_sorted : Task::copy),
            x.shape[along],
            index.strides[0],
            simplified(pieces, 3, selects ? 1 : 0),
            (selects ? from : to).strides[along] * size,
            size,
            to.dtype == KBAY_BOOL,
            sorts ? from.strides[along] * size : 0,
            index.shape[0]};
  widen(move, std::min(from.alignment, to.alignment));

  Program program;
  if (!selects) {
    program.launches.push_back(lower_copy(x, {{node.inputs[0]}, x.dtype, x.alignment},
                                          {{node.outputs[0]}, to.dtype, to.alignment},
                                          sdk::strides(to)));
    program.launches.back().is_idle_in_place = true;
  }
  if (graph.op(0) == "index_add") {
    add_slices(program, graph);
    return program;
  }
  const Binding indices = sorts ? sort_indices(program, graph) : Binding{node.inputs[1]};
  program.launches.push_back(launch_of(move, {source}, {node.outputs[0]}, indices));
  return program;
}

}  // namespace kbay::codegen
