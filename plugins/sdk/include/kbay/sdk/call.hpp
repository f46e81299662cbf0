// Writing a kernel as a single function, for a device whose memory the host can address.
#pragma once

#include <deque>
#include <kbay/sdk/engine.hpp>
#include <kbay/sdk/view.hpp>

namespace kbay::sdk {

/// The arguments of one kernel call: the step's graph and its buffers.
struct Call {
  Graph graph;
  const kbay_buffer* buffers;
  kbay_buffer fault{};  ///< as in kbay_run

  template <class T>
  [[nodiscard]] View<const T> input(int which = 0, int node = 0) const {
    return {graph.input(node, which), buffers[graph.node(node).inputs[which]]};
  }
  /// An output of the last node.
  template <class T>
  [[nodiscard]] View<T> output(int which = 0) const {
    const int id = graph.node(graph.node_count() - 1).outputs[which];
    return {graph.tensor(id), buffers[id]};
  }
};

namespace internal {

/// A deep copy of a kbay_graph, which stays valid after the ABI call returns. `literal` is null in
/// its tensors.
class GraphCopy {
 public:
  explicit GraphCopy(const kbay_graph& graph) {
    for (const kbay_tensor* tensor : std::span(graph.tensors, graph.tensor_count)) {
      kbay_tensor& copy = tensors_.emplace_back(*tensor);
      copy.size = sizeof copy;
      copy.literal = nullptr;
      tensor_list_.push_back(&copy);
    }
    for (const kbay_node* node : std::span(graph.nodes, graph.node_count))
      node_list_.push_back(copy_of(*node));
    graph_ = {sizeof graph_, graph.node_count, graph.tensor_count, node_list_.data(),
              tensor_list_.data()};
  }
  GraphCopy(const GraphCopy&) = delete;
  GraphCopy& operator=(const GraphCopy&) = delete;

  [[nodiscard]] Graph get() const { return Graph(graph_); }

 private:
  const kbay_node* copy_of(const kbay_node& node) {
    std::vector<const kbay_attribute*>& list = attribute_lists_.emplace_back();
    for (const kbay_attribute* given : std::span(node.attributes, node.attribute_count)) {
      kbay_attribute& copy = attributes_.emplace_back(*given);
      copy.size = sizeof copy;
      copy.name = names_.emplace_back(given->name).c_str();
      copy.ints = numbers_.emplace_back(given->ints, given->ints + given->count).data();
      list.push_back(&copy);
    }
    kbay_node& copy = nodes_.emplace_back(node);
    copy.size = sizeof copy;
    copy.op = names_.emplace_back(node.op).c_str();
    copy.inputs = ids_.emplace_back(node.inputs, node.inputs + node.input_count).data();
    copy.outputs = ids_.emplace_back(node.outputs, node.outputs + node.output_count).data();
    copy.attributes = list.data();
    return &copy;
  }

  std::deque<std::string> names_;
  std::deque<std::vector<std::int64_t>> numbers_;
  std::deque<std::vector<std::int32_t>> ids_;
  std::deque<kbay_attribute> attributes_;
  std::deque<std::vector<const kbay_attribute*>> attribute_lists_;
  std::deque<kbay_node> nodes_;
  std::deque<kbay_tensor> tensors_;
  std::vector<const kbay_node*> node_list_;
  std::vector<const kbay_tensor*> tensor_list_;
  kbay_graph graph_{};
};

}  // namespace internal

/// A kernel for sdk::build that calls `Run`. `Run` must be synchronous.
template <void (*Run)(const Call&)>
class Function : public Kernel {
 public:
  explicit Function(const kbay_step& step) : graph_(*step.graph) {}
  void run(const kbay_run& run) const override { Run({graph_.get(), run.buffers, run.fault}); }

 private:
  internal::GraphCopy graph_;
};

}  // namespace kbay::sdk
