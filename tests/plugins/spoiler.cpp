// Engines that fuse all the dense f32 ops they are offered, run them op by op, and corrupt the
// result.
#include <bit>
#include <cmath>

#include "op_by_op.hpp"

namespace {

using namespace kbay;

class Spoiled : public sdk::Kernel {
 public:
  explicit Spoiled(const kbay_step& step) : engine_(step.engine), ops_(step) {}

  void run(const kbay_run& run) const override {
    ops_.run(run);
    const std::span result = ops_.result(run);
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
  test::OpByOp ops_;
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
  static constexpr kbay_plugin kPlugin =
      sdk::internal::make_plugin<kEngines>("spoiler", "1", "cpu");
  return &kPlugin;
}
