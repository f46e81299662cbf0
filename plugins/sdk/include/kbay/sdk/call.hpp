// Writing a kernel as a single function, for a device whose memory the host can address.
#pragma once

#include <charconv>
#include <deque>
#include <kbay/sdk/engine.hpp>
#include <kbay/sdk/view.hpp>

namespace kbay::sdk {

/// The arguments of one kernel call: the step's graph and its buffers.
struct Call {
  Graph graph;
  const kbay_buffer* buffers;
  kbay_buffer fault{};  ///< as in kbay_run
  /// Uninitialized scratch memory for this call, of the offer's `workspace_bytes`.
  kbay_buffer workspace{};
  std::string_view knobs{};         ///< those of the offer: "name=value,name=value"
  const kbay_host* host = nullptr;  ///< null in an op's `reference`

  [[nodiscard]] int threads() const { return host == nullptr ? 1 : host->threads; }
  /// Calls `body(index, worker)`, which must not throw, for each index below `count`, on the
  /// runtime's threads. `worker` is below threads(), and can index scratch memory.
  template <class Body>
  void parallel_for(std::int64_t count, Body body) const {
    if (host != nullptr) return sdk::parallel_for(*host, count, body);
    for (std::int64_t index = 0; index < count; ++index) body(index, 0);
  }
  /// The value of an integer knob, or `fallback` if the offer has none of that name.
  [[nodiscard]] std::int64_t knob(std::string_view name, std::int64_t fallback = 0) const {
    for (std::string_view rest = knobs; !rest.empty();) {
      const std::string_view pair = rest.substr(0, rest.find(','));
      if (pair.starts_with(name) && pair.substr(name.size()).starts_with('='))
        std::from_chars(pair.data() + name.size() + 1, pair.data() + pair.size(), fallback);
      rest.remove_prefix(std::min(pair.size() + 1, rest.size()));
    }
    return fallback;
  }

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
  explicit Function(const kbay_step& step)
      : graph_(*step.graph), knobs_(step.knobs), host_(step.target->host) {}
  void run(const kbay_run& run) const override {
    Run({graph_.get(), run.buffers, run.fault, run.workspace, knobs_, host_});
  }
  [[nodiscard]] std::int64_t workspace_bytes() const override { return kAsOffered; }

 private:
  internal::GraphCopy graph_;
  std::string knobs_;
  const kbay_host* host_;
};

}  // namespace kbay::sdk
