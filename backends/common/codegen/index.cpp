#include <ops/sequence.hpp>

#include "engines.hpp"
#include "formulas.hpp"
#include "sweep.hpp"
#include "texts.hpp"

namespace kbay::codegen {
namespace {

/// Must match the enum in kernels/index.inc.
enum class Task { select, copy, resolve, copy_resolved };

struct Move {
  Task task;
  Index limit;
  Index index_step;
  Loops pieces;  ///< strides: source bytes, destination bytes, index position
  Index picked_step = 0;
  Index bytes = 0;
  bool holds_bools = false;
};

Launch launch_of(const Move& move, Binding from, Binding to, Binding indices) {
  Arguments arguments(needs_wide_index(move.pieces));
  for (const Index value : {move.limit, move.picked_step, move.index_step})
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
  Index bytes = sdk::alignment_at(length | move.picked_step, std::min<Index>(alignment, 16));
  for (const Loop& loop : std::span(move.pieces).subspan(1))
    bytes = sdk::alignment_at(loop.strides[0] | loop.strides[1], bytes);
  row = {length / bytes, {bytes, bytes, 0}};
  move.bytes = bytes;
}

/// Appends the launches of index_add that run after x has been copied to the result.
void add_slices(Program& program, const sdk::Graph& graph) {
  const kbay_node& node = graph.node(0);
  const Index along = sdk::attribute(node, "axis")[0];
  const kbay_tensor& index = graph.input(0, 1);
  const kbay_tensor& from = graph.input(0, 2);
  const kbay_tensor& to = graph.output(0);
  Loops elements;
  for (int axis = 0; axis < to.rank; ++axis) {
    elements.push_back({from.shape[axis], {from.strides[axis], to.strides[axis], 0}});
    if (axis == along) elements.back().strides = {0, 0, 1};
  }
  const auto launch = [&](const Loops& loops, bool is_linking, Binding source, Binding target) {
    Arguments arguments(needs_wide_index(loops));
    for (const Index value :
         {to.shape[along], index.strides[0], from.strides[along], to.strides[along]})
      arguments.put_bits(value);
    arguments.put_axes(loops, 3);
    arguments.put(is_linking ? 1 : 0);
    const std::string name = std::string("kbay_index_add_") + name_of(to.dtype);
    const std::string types = std::string("typedef ") + name_of(compute_dtype_of(to.dtype)) +
                              " Real;\n" + element_access(to.dtype, "Real");
    program.launches.push_back(
        {{name, "#define ENTRY " + name + "\n" + arguments.definitions(3) + types + texts::scatter},
         divide_up(iterations(loops), kThreads),
         arguments.bytes(),
         {source, target, {}}});
  };
  launch({{index.shape[0], {0, 0, 1}}}, true, {node.inputs[1]}, {Binding::kFault});
  launch(simplified(elements, 3, 1), false, {node.inputs[2]}, {node.outputs[0]});
  program.workspace_bytes = 2 * index.shape[0] * sdk::size_of(KBAY_I64);
}

}  // namespace

void propose_index(const sdk::Proposal& proposal) {
  sdk::offer_indexing(proposal, KBAY_NOTE_CAPTURABLE);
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

  Loops pieces;
  for (int axis = 0; axis < to.rank; ++axis) {
    Loop& loop = pieces.emplace_back(Loop{(selects ? to : from).shape[axis],
                                          {from.strides[axis] * size, to.strides[axis] * size, 0}});
    if (axis != along) continue;
    loop.strides[selects ? 0 : 1] = 0;
    loop.strides[2] = 1;
  }
  Move move{selects ? Task::select : Task::copy,
            x.shape[along],
            index.strides[0],
            simplified(pieces, 3, selects ? 1 : 0),
            (selects ? from : to).strides[along] * size,
            size,
            to.dtype == KBAY_BOOL};
  widen(move, std::min(from.alignment, to.alignment));

  Program program;
  Binding indices{node.inputs[1]};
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
  if (!selects && index.shape[0] > 1) {
    program.launches.push_back(
        launch_of({Task::resolve, move.limit, move.index_step, {{index.shape[0], {0, 0, 1}}}}, {},
                  {}, indices));
    program.workspace_bytes = index.shape[0] * sdk::size_of(KBAY_I64);
    move.task = Task::copy_resolved;
    move.index_step = 1;
    indices = {};
  }
  program.launches.push_back(launch_of(move, {source}, {node.outputs[0]}, indices));
  return program;
}

}  // namespace kbay::codegen
