#pragma once

#include <ops/sequence.hpp>

#include "reference/engines.hpp"

namespace test {

namespace sdk = kbay::sdk;
namespace reference = kbay::reference;

/// Runs a fused f32 step op by op on the reference engines. No indexing, concat or pad.
class OpByOp {
 public:
  explicit OpByOp(const kbay_step& step) {
    const sdk::Graph graph(*step.graph);
    for (int id = 0; id < graph.tensor_count(); ++id)
      counts_.push_back(sdk::element_count(graph.tensor(id)));
    for (int node = 0; node < graph.node_count(); ++node) {
      kbay_graph alone = *step.graph;
      alone.nodes += node;
      kbay_step part = step;
      part.graph = &alone;
      parts_.push_back(engine_for(graph, node).build(part));
    }
  }

  void run(const kbay_run& run) const {
    std::vector<kbay_buffer> buffers(run.buffers, run.buffers + counts_.size());
    std::vector<std::vector<float>> temporaries;
    for (std::size_t id = 0; id < buffers.size(); ++id) {
      if (buffers[id].handle == nullptr)
        buffers[id].handle = temporaries.emplace_back(counts_[id]).data();
    }
    for (const auto& part : parts_) part->run({sizeof run, buffers.data(), {}, {}, nullptr});
  }

  [[nodiscard]] std::span<float> result(const kbay_run& run) const {
    return {sdk::address<float>(run.buffers[counts_.size() - 1]),
            static_cast<std::size_t>(counts_.back())};
  }

 private:
  static const sdk::Engine& engine_for(const sdk::Graph& graph, int node) {
    if (sdk::RowOp::is_at(graph, node)) return reference::kRows;
    if (graph.op(node) == "attention") return reference::kAttention;
    if (graph.op(node) == "conv2d") return reference::kConvolution;
    if (graph.op(node) == "matmul") return reference::kMatmul;
    return graph.op(node) == "sum" ? reference::kReduce : reference::kPointwise;
  }

  std::vector<std::int64_t> counts_;
  std::vector<std::unique_ptr<sdk::Kernel>> parts_;
};

}  // namespace test
