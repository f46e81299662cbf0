// weighted_select, which resizes one axis of an image in one pass.
#include <cstring>

#include "slices.hpp"

namespace kbay::cpu {
namespace {

class WeightedSelect : public sdk::Kernel {
 public:
  WeightedSelect(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host)
      : host_(host),
        at_(graph, kernels, host),
        mix_(kernels.mix(graph.output(0).dtype)),
        weights_(graph.node(0).inputs[2]),
        taps_(graph.input(0, 1).shape[0]),
        index_steps_{graph.input(0, 1).strides[0], graph.input(0, 1).strides[1]},
        weight_steps_{graph.input(0, 2).strides[0], graph.input(0, 2).strides[1]} {}

  [[nodiscard]] Index workspace_bytes() const override {
    return taps_ * at_.slices.size * Index{sizeof(Tap)};
  }

  void run(const kbay_run& run) const override {
    const Index count = at_.slices.size;
    const Tap* const table = checked_taps(run);
    WorkPartition(iterations(at_.outer) * count, 2 * taps_ * at_.row.size, host_)
        .run([&](Index first, Index last, int) {
          while (first < last) {
            const Index line = first / count;
            const Index slice = first - line * count;
            const Index length = std::min(count - slice, last - first);
            mix_({at_.start(run, 1, line, slice),
                  {length, at_.row.size, at_.slices.strides[1], at_.row.strides[1]},
                  at_.start(run, 0, line, 0),
                  at_.row.strides[0],
                  table + slice * taps_,
                  taps_});
            first += length;
          }
        });
  }

 private:
  using Tap = Mixture::Tap;

  [[nodiscard]] const Tap* checked_taps(const kbay_run& run) const {
    auto* const table = sdk::address<Tap>(run.workspace);
    for (Index slice = 0; slice < at_.slices.size; ++slice) {
      for (Index tap = 0; tap < taps_; ++tap) {
        const Index index = at_.indices(run)[tap * index_steps_[0] + slice * index_steps_[1]];
        const bool is_valid = index >= 0 && index < at_.limit;
        if (!is_valid) report_bad_index(run);
        const Index place = tap * weight_steps_[0] + slice * weight_steps_[1];
        Tap& entry = table[slice * taps_ + tap];
        entry.offset = is_valid ? index * at_.slices.strides[0] : 0;
        std::memcpy(entry.weight, sdk::address(run.buffers[weights_]) + place * at_.element,
                    at_.element);
      }
    }
    return table;
  }

  const kbay_host& host_;
  Slices at_;
  Mix mix_;
  int weights_;
  Index taps_;
  Index index_steps_[2];
  Index weight_steps_[2];
};

}  // namespace

void propose_weighted_select(const sdk::Proposal& proposal) {
  constexpr Index kMostTaps = 64;  // bounds the rounding error
  const sdk::Graph& graph = proposal.graph;
  if (sdk::is_half(graph.output(0).dtype) || graph.input(0, 1).shape[0] > kMostTaps)
    return proposal.decline("it runs weighted_select on f32 and f64, with up to 64 taps");
  proposal.offer_nodes({0}, KBAY_NOTE_MAY_FAULT);
}

std::unique_ptr<sdk::Kernel> build_weighted_select(const kbay_step& step) {
  return std::make_unique<WeightedSelect>(sdk::Graph(*step.graph), kernels_for(*step.target),
                                          *step.target->host);
}

}  // namespace kbay::cpu
