#pragma once

#include <kbay/sdk/engine.hpp>

namespace kbay::cuda::cudnn {

/// A graph as it will be once the runtime has given it the layouts that an offer asks for.
class RelayoutGraph {
 public:
  explicit RelayoutGraph(const sdk::Graph& original) : original_(original) {
    for (int node = 0; node < original.node_count(); ++node) nodes_.push_back(&original.node(node));
    for (int id = 0; id < original.tensor_count(); ++id) tensors_.push_back(original.tensor(id));
    for (const kbay_tensor& tensor : tensors_) pointers_.push_back(&tensor);
    raw_ = {sizeof raw_, original.node_count(), original.tensor_count(), nodes_.data(),
            pointers_.data()};
  }
  RelayoutGraph(const RelayoutGraph&) = delete;
  RelayoutGraph& operator=(const RelayoutGraph&) = delete;

  void change(sdk::Layout layout, std::int64_t alignment) {
    kbay_tensor& tensor = tensors_[layout.tensor];
    layout.alignment = alignment;
    if (!sdk::has_strides(tensor, layout) || tensor.alignment < alignment)
      changes_.push_back(layout);
    std::ranges::copy(layout.strides, tensor.strides);
    tensor.alignment = alignment;
    tensor.literal = nullptr;
  }

  [[nodiscard]] sdk::Graph graph() const { return sdk::Graph(raw_); }

  /// The changed layouts of the tensors that a step of `nodes` would read or write.
  [[nodiscard]] std::vector<sdk::Layout> requests(const sdk::Nodes& nodes) const {
    std::vector<sdk::Layout> found = changes_;
    std::erase_if(found, [&](const sdk::Layout& layout) {
      const int producer = tensors_[layout.tensor].producer;
      if (producer >= 0)
        return !sdk::holds(nodes, producer) || !sdk::leaves(original_, nodes, layout.tensor);
      return std::ranges::none_of(nodes, [&](int node) {
        return std::ranges::count(sdk::inputs(original_.node(node)), layout.tensor) > 0;
      });
    });
    return found;
  }

 private:
  sdk::Graph original_;
  std::vector<const kbay_node*> nodes_;
  std::vector<kbay_tensor> tensors_;
  std::vector<const kbay_tensor*> pointers_;
  kbay_graph raw_{};
  std::vector<sdk::Layout> changes_;
};

}  // namespace kbay::cuda::cudnn
