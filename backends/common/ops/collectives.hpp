// Shared by the MPI and NCCL plugins: their offers, and how operands are divided among the ranks.
#pragma once

#include <kbay/sdk/engine.hpp>

namespace kbay::collectives {

/// A run of elements that is contiguous both in one operand and in one rank's shard of the
/// concatenated operands.
struct Segment {
  int tensor;
  std::int64_t first;  ///< element offset in the operand
  std::int64_t count;
  int owner;
  std::int64_t place;  ///< element offset in the owner's shard
};

struct Collective {
  /// No segment is longer than `longest` elements.
  explicit Collective(const kbay_step& step, std::int64_t longest = INT64_MAX) {
    const sdk::Graph graph(*step.graph);
    const kbay_node& node = graph.node(0);
    gathers = graph.op(0) == "all_gather";
    output = node.outputs[0];
    dtype = graph.output(0).dtype;
    element = sdk::size_of(dtype);
    part = graph.output(0).shape[0] / (gathers ? sdk::attribute(node, "ranks")[0] : 1);
    std::int64_t place = 0;
    for (const int id : sdk::inputs(node)) {
      for (std::int64_t first = 0, size = sdk::element_count(graph.tensor(id)); first < size;) {
        const std::int64_t count = std::min({size - first, part - place % part, longest});
        segments.push_back({id, first, count, static_cast<int>(place / part), place % part});
        first += count;
        place += count;
      }
    }
  }

  [[nodiscard]] char* source(const kbay_run& run, const Segment& segment) const {
    return sdk::address(run.buffers[segment.tensor]) + segment.first * element;
  }
  [[nodiscard]] char* result(const kbay_run& run, std::int64_t place) const {
    return sdk::address(run.buffers[output]) + place * element;
  }

  bool gathers;
  int output;
  kbay_dtype dtype;
  std::int64_t element;  ///< element size in bytes
  std::int64_t part;     ///< elements per rank
  std::vector<Segment> segments;
};

inline void propose(const sdk::Proposal& proposal, int lane) {
  const sdk::Graph& graph = proposal.graph;
  if (!graph.matches(0, {"all_gather", "reduce_scatter"}, {"ranks", "tag"}))
    return proposal.decline("it runs all_gather and reduce_scatter");
  sdk::Offer offer{.seconds = sdk::estimate_seconds(graph, {0}, 0, *proposal.target.device),
                   .lane = lane};
  for (int id = 0; id < graph.tensor_count(); ++id)
    offer.layouts.push_back(sdk::dense_layout(graph, id));
  proposal.offer(offer);
}

}  // namespace kbay::collectives
