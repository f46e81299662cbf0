// cpu/unscale: every gradient of the node in one parallel pass.
#include <atomic>
#include <ops/basic.hpp>

#include "engines.hpp"
#include "kernels.hpp"

namespace kbay::cpu {
namespace {

constexpr Index kTaskBytes = Index{256} << 10;

class UnscaleKernel : public sdk::Kernel {
 public:
  explicit UnscaleKernel(const kbay_step& step) : host_(*step.target->host) {
    const sdk::Graph graph(*step.graph);
    const kbay_node& node = graph.node(0);
    scale_ = sdk::inputs(node).back();
    finite_ = sdk::outputs(node).back();
    Index moved = 0;
    Index room = 0;  // bytes left in the last task; small gradients share a task
    for (int i = 0; i + 1 < node.input_count; ++i) {
      const kbay_dtype dtype = graph.input(0, i).dtype;
      const Unscale loop = kernels_for(*step.target).unscale(dtype);
      const Index element = sdk::size_of(dtype);
      const Index bytes = sdk::element_count(graph.input(0, i)) * element;
      moved += 2 * bytes;
      for (Index offset = 0; offset < bytes; offset += kTaskBytes) {
        if (room <= 0) {
          tasks_.emplace_back();
          room = kTaskBytes;
        }
        const Index taken = std::min(kTaskBytes, bytes - offset);
        tasks_.back().push_back({loop, node.inputs[i], node.outputs[i], offset, taken / element});
        room -= taken;
      }
    }
    streams_ = exceeds_l3(moved);
  }

  void run(const kbay_run& run) const override {
    const float scale = *sdk::address<float>(run.buffers[scale_]);
    std::atomic<bool> finite{true};
    sdk::parallel_for(host_, std::ssize(tasks_), [&](Index task, int) {
      for (const Piece& piece : tasks_[task]) {
        char* out = sdk::address(run.buffers[piece.output]) + piece.offset;
        const char* in = sdk::address(run.buffers[piece.input]) + piece.offset;
        if (!piece.loop(out, in, scale, piece.count, streams_ && out != in)) {
          finite.store(false, std::memory_order_relaxed);
        }
      }
    });
    *sdk::address<std::uint8_t>(run.buffers[finite_]) = finite ? 1 : 0;
  }

 private:
  struct Piece {
    Unscale loop;
    int input;
    int output;
    Index offset;
    Index count;
  };

  const kbay_host& host_;
  std::vector<std::vector<Piece>> tasks_;
  int scale_;
  int finite_;
  bool streams_;
};

void propose(const sdk::Proposal& proposal) { sdk::offer_flat_unscale(proposal); }

}  // namespace

const sdk::Engine kUnscale{"unscale", propose, sdk::build<UnscaleKernel>};

}  // namespace kbay::cpu
