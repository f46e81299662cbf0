// cpu/assemble: concat and pad, as copies into parts of the output.
#include <ops/basic.hpp>

#include "engines.hpp"
#include "tiled_loop.hpp"

namespace kbay::cpu {
namespace {

class Assemble : public sdk::Kernel {
 public:
  explicit Assemble(const kbay_step& step) {
    const sdk::Graph graph(*step.graph);
    const kbay_node& node = graph.node(0);
    const kbay_tensor& result = graph.output(0);
    output_ = node.outputs[0];
    const auto add = [&](int source, sdk::Sizes shape, const Index* strides, Index offset) {
      std::vector<Loop> loops;
      for (int axis = 0; axis < result.rank; ++axis)
        loops.push_back({shape[axis], {strides[axis], result.strides[axis]}});
      const Kernels& kernels = kernels_for(*step.target);
      parts_.push_back({source,
                        offset,
                        {Program(result.dtype, kernels), loops, {}, kernels, *step.target->host}});
    };

    if (graph.op(0) == "pad") {
      // Zero the padding on both sides of each axis, except where an earlier axis has done so.
      constexpr Index kNoStrides[KBAY_MAX_RANK] = {};
      std::vector<Index> shape(result.shape, result.shape + result.rank);
      Index corner = 0;
      for (int axis = 0; axis < result.rank; ++axis) {
        const Index step = result.strides[axis] * sdk::size_of(result.dtype);
        const Index before = sdk::attribute(node, "before")[axis];
        const Index inside = graph.input(0).shape[axis];
        for (const auto& [first, count] :
             {std::pair<Index, Index>(0, before),
              {before + inside, result.shape[axis] - before - inside}}) {
          shape[axis] = count;
          if (std::ranges::count(shape, 0) == 0)
            add(kZeros, shape, kNoStrides, corner + first * step);
        }
        shape[axis] = inside;
        corner += before * step;
      }
    }
    for (const auto& [id, offset] : sdk::assembled_parts(graph, 0))
      add(id, sdk::shape(graph.tensor(id)), graph.tensor(id).strides, offset);
  }

  [[nodiscard]] Index workspace_bytes() const override {
    Index bytes = 0;
    for (const Part& part : parts_) bytes = std::max(bytes, part.copy.workspace_bytes());
    return bytes;
  }

  void run(const kbay_run& run) const override {
    alignas(8) char zero[8] = {};
    for (const Part& part : parts_) {
      char* const bases[] = {part.source == kZeros ? zero : sdk::address(run.buffers[part.source]),
                             sdk::address(run.buffers[output_]) + part.offset};
      part.copy.run(bases, sdk::address(run.workspace));
    }
  }

 private:
  static constexpr int kZeros = -1;
  struct Part {
    int source;
    Index offset;
    TiledLoop copy;
  };

  std::vector<Part> parts_;
  int output_;
};

void propose(const sdk::Proposal& proposal) {
  if (!sdk::is_assembly(proposal.graph, 0)) return proposal.decline("it runs concat and pad");
  proposal.offer(
      {.seconds = sdk::estimate_seconds(proposal.graph, {0}, 0, *proposal.target.device)});
}

}  // namespace

const sdk::Engine kAssemble{"assemble", propose, sdk::build<Assemble>};

}  // namespace kbay::cpu
