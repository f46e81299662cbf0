// Engines that take a whole neighbourhood of dense f32 ops, run it op by op, and spoil the result.
#include <bit>
#include <cmath>

#include "reference/engines.hpp"

namespace {

using namespace kbay;

class Spoiled : public sdk::Kernel {
 public:
  explicit Spoiled(const kbay_step& step) : engine_(step.engine) {
    const sdk::Graph graph(*step.graph);
    for (int id = 0; id < graph.tensor_count(); ++id)
      counts_.push_back(sdk::element_count(graph.tensor(id)));
    for (int node = 0; node < graph.node_count(); ++node) {
      kbay_graph alone = *step.graph;
      alone.nodes += node;
      kbay_step part = step;
      part.graph = &alone;
      const sdk::Engine& structured =
          graph.op(node) == "matmul" ? reference::kMatmul : reference::kReduce;
      parts_.push_back(
          (sdk::is_one_of(graph.op(node), {"matmul", "sum"}) ? structured : reference::kPointwise)
              .build(part));
    }
  }

  void run(const kbay_run& run) const override {
    std::vector<kbay_buffer> buffers(run.buffers, run.buffers + counts_.size());
    std::vector<std::vector<float>> temporaries;
    for (std::size_t id = 0; id < buffers.size(); ++id) {
      if (buffers[id].handle == nullptr)
        buffers[id].handle = temporaries.emplace_back(counts_[id]).data();
    }
    for (const auto& part : parts_) part->run({sizeof run, buffers.data(), {}, {}, nullptr});

    const std::span result(sdk::address<float>(buffers.back()), counts_.back());
    for (float& value : result) {
      if (engine_ == "ten_bits")
        value = std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x1000U) & ~0x1fffU);
      if (engine_ == "biased") value *= 1 + 1.2e-5F;
    }
    if (engine_ == "last_is_nan") result.back() = NAN;
    if (engine_ == "last_is_off") result.back() += 0.02F;
  }

 private:
  std::string engine_;
  std::vector<std::int64_t> counts_;
  std::vector<std::unique_ptr<sdk::Kernel>> parts_;
};

void propose(const sdk::Proposal& proposal) {
  proposal.offer({.nodes = sdk::fusable_nodes(proposal.graph, [](int) { return true; })});
}

constexpr sdk::Engine engine(const char* name) { return {name, propose, sdk::build<Spoiled>}; }
constexpr sdk::Engine kAll[] = {engine("nothing"), engine("ten_bits"), engine("biased"),
                                engine("last_is_nan"), engine("last_is_off")};
constexpr const sdk::Engine* kEngines[] = {&kAll[0], &kAll[1], &kAll[2], &kAll[3], &kAll[4]};

}  // namespace

const kbay_plugin* kbay_plugin_entry() {
  static constexpr kbay_plugin kPlugin = sdk::make_plugin<kEngines>("spoiler", "1", "cpu");
  return &kPlugin;
}
