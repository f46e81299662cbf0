// Runs an op that a plugin or the application has defined, through its own reference.
#include <kbay/sdk/call.hpp>

#include "arrays.hpp"
#include "engines.hpp"

namespace kbay::reference {
namespace {

/// The tensor as kbay_op.reference receives it: dense, and f64 or i64.
kbay_tensor widened(const sdk::Graph& graph, int id) {
  kbay_tensor wide = graph.tensor(id);
  wide.dtype = sdk::is_float(wide.dtype) ? KBAY_F64 : KBAY_I64;
  wide.alignment = 8;
  std::ranges::copy(sdk::dense_layout(graph, id).strides, wide.strides);
  return wide;
}

}  // namespace

void run_defined(const sdk::Call& call) {
  const sdk::Graph& graph = call.graph;
  const int count = graph.tensor_count();
  std::vector<kbay_tensor> tensors(count);
  std::vector<const kbay_tensor*> list;
  std::vector<Reals> reals(count);
  std::vector<Integers> integers(count);
  std::vector<kbay_buffer> buffers;
  const auto operand = [&](int id) {
    return Operand{graph.tensor(id), sdk::address(call.buffers[id])};
  };
  const auto hold = [&]<class T>(std::vector<T>& values, int id) {
    values = tensors[id].producer < 0 ? operand(id).read<T>()
                                      : std::vector<T>(sdk::element_count(tensors[id]));
    buffers.push_back({values.data(), 0});
  };
  for (int id = 0; id < count; ++id) {
    list.push_back(&(tensors[id] = widened(graph, id)));
    tensors[id].dtype == KBAY_F64 ? hold(reals[id], id) : hold(integers[id], id);
  }
  const kbay_node* const node = &graph.node(0);
  const kbay_graph wide{sizeof wide, 1, count, &node, list.data()};
  kbay_error error{sizeof error, ""};
  if (const kbay_status status = node->definition->reference(&wide, buffers.data(), &error);
      status != KBAY_OK)
    throw sdk::Failure(status, std::string(node->op) + ": " + error.message);
  for (const int id : sdk::outputs(*node))
    tensors[id].dtype == KBAY_F64 ? operand(id).write(reals[id]) : operand(id).write(integers[id]);
}

}  // namespace kbay::reference
