#pragma once

#include <kbay/plugin.h>

#include <deque>

#include "graph/graph_data.hpp"

namespace kbay::detail {

/// `spec` must have its strides filled in.
kbay_tensor abi_tensor(const TensorSpec& spec, int producer, std::uint32_t flags);

/// Presents nodes as a kbay_graph for plugins. It points into the nodes, which must outlive it.
class AbiGraph {
 public:
  AbiGraph(const std::vector<Node>& nodes, std::vector<kbay_tensor> tensors);
  AbiGraph(const AbiGraph&) = delete;
  AbiGraph& operator=(const AbiGraph&) = delete;

  [[nodiscard]] const kbay_graph* get() const { return &graph_; }

 private:
  const kbay_attribute* add_attribute(std::string_view name, const Attribute& value);

  std::deque<std::string> names_;
  std::deque<std::int64_t> scalars_;
  std::deque<kbay_attribute> attributes_;
  std::deque<std::vector<const kbay_attribute*>> attribute_lists_;
  std::deque<kbay_node> nodes_;
  std::vector<kbay_tensor> tensors_;
  std::vector<const kbay_node*> node_list_;
  std::vector<const kbay_tensor*> tensor_list_;
  kbay_graph graph_{};
};

}  // namespace kbay::detail
