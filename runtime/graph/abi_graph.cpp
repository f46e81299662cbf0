#include "graph/abi_graph.hpp"

namespace kbay::detail {

kbay_tensor abi_tensor(const TensorSpec& spec, int producer, std::uint32_t flags) {
  kbay_tensor made{};
  made.size = sizeof made;
  made.dtype = static_cast<kbay_dtype>(spec.dtype);
  made.flags = flags;
  made.rank = static_cast<std::int32_t>(spec.shape.size());
  std::ranges::copy(spec.shape, made.shape);
  std::ranges::copy(spec.strides, made.strides);
  made.alignment = spec.alignment;
  made.producer = producer;
  return made;
}

AbiGraph::AbiGraph(const std::vector<Node>& nodes, std::vector<kbay_tensor> tensors)
    : tensors_(std::move(tensors)) {
  for (const kbay_tensor& tensor : tensors_) tensor_list_.push_back(&tensor);
  for (const Node& node : nodes) {
    std::vector<const kbay_attribute*>& attributes = attribute_lists_.emplace_back();
    for (const auto& [name, value] : node.attributes)
      attributes.push_back(add_attribute(name, value));
    nodes_.push_back({.size = sizeof(kbay_node),
                      .input_count = static_cast<std::int32_t>(node.inputs.size()),
                      .output_count = static_cast<std::int32_t>(node.outputs.size()),
                      .attribute_count = static_cast<std::int32_t>(attributes.size()),
                      .op = names_.emplace_back(node.op->name).c_str(),
                      .inputs = node.inputs.data(),
                      .outputs = node.outputs.data(),
                      .attributes = attributes.data(),
                      .definition = node.op->definition});
    node_list_.push_back(&nodes_.back());
  }
  graph_ = {sizeof graph_, static_cast<std::int32_t>(node_list_.size()),
            static_cast<std::int32_t>(tensor_list_.size()), node_list_.data(), tensor_list_.data()};
}

const kbay_attribute* AbiGraph::add_attribute(std::string_view name, const Attribute& value) {
  kbay_attribute& made = attributes_.emplace_back();
  made.size = sizeof made;
  made.name = names_.emplace_back(name).c_str();
  std::visit(
      [&]<class T>(const T& held) {
        if constexpr (std::is_same_v<T, Shape>) {
          made.kind = KBAY_ATTRIBUTE_INTS;
          made.count = std::ssize(held);
          made.ints = held.data();
        } else if constexpr (std::is_same_v<T, double>) {
          made.kind = KBAY_ATTRIBUTE_REAL;
          made.real = held;
        } else if constexpr (!std::is_same_v<T, std::string>) {
          made.kind = std::is_same_v<T, bool> ? KBAY_ATTRIBUTE_BOOL : KBAY_ATTRIBUTE_INT;
          if (std::is_same_v<T, DType>) made.kind = KBAY_ATTRIBUTE_DTYPE;
          made.count = 1;
          made.ints = &scalars_.emplace_back(static_cast<std::int64_t>(held));
        }
      },
      value);
  return &made;
}

}  // namespace kbay::detail
