#include "engines.hpp"

#include "arrays.hpp"

namespace kbay::reference {
namespace {

template <void (*Compute)(const Call&)>
class OneOp : public sdk::Kernel {
 public:
  explicit OneOp(const kbay_step& step) {
    const sdk::Graph graph(*step.graph);
    const kbay_node& node = graph.node(0);
    call_.op = node.op;
    for (const kbay_attribute* attribute : std::span(node.attributes, node.attribute_count)) {
      call_.attributes[attribute->name].assign(attribute->ints, attribute->ints + attribute->count);
    }
    for (const std::int32_t id : sdk::inputs(node))
      call_.inputs.push_back({graph.tensor(ids_.emplace_back(id)), nullptr});
    for (const std::int32_t id : sdk::outputs(node))
      call_.outputs.push_back({graph.tensor(ids_.emplace_back(id)), nullptr});
  }

  void run(const kbay_run& run) const override {
    Call call = call_;
    auto id = ids_.begin();
    for (Operand& input : call.inputs) input.data = sdk::address(run.buffers[*id++]);
    for (Operand& output : call.outputs) output.data = sdk::address(run.buffers[*id++]);
    Compute(call);
  }

 private:
  Call call_;
  std::vector<std::int32_t> ids_;
};

// An estimate of no time at all keeps the oracle on each op's own formula, and off decompositions.
void answer(const sdk::Proposal& proposal, bool known) {
  if (!known) return proposal.decline("it does not know this op");
  const bool own_device = std::string_view(proposal.target.device->architecture) == "reference";
  proposal.offer(
      {.notes = KBAY_NOTE_IN_PLACE | (own_device ? 0U : unsigned{KBAY_NOTE_LAST_RESORT})});
}

using Ask = const sdk::Proposal&;

}  // namespace

const sdk::Engine kPointwise{
    "pointwise",
    [](Ask ask) {
      answer(ask, is_pointwise(ask.graph.op(0)) && ask.graph.understands(0, {"dtype"}));
    },
    sdk::build<OneOp<pointwise>>};
const sdk::Engine kMatmul{"matmul", [](Ask ask) { answer(ask, ask.graph.matches(0, {"matmul"})); },
                          sdk::build<OneOp<matmul>>};
const sdk::Engine kReduce{"reduce",
                          [](Ask ask) {
                            answer(ask,
                                   ask.graph.matches(0, {"sum", "mean", "max", "min", "all", "any"},
                                                     {"axes", "keepdims"}));
                          },
                          sdk::build<OneOp<reduce>>};
const sdk::Engine kAssemble{
    "assemble",
    [](Ask ask) {
      answer(ask, ask.graph.matches(0, {"concat", "pad"}, {"axis", "before", "after"}));
    },
    sdk::build<OneOp<assemble>>};
const sdk::Engine kUnscale{"unscale",
                           [](Ask ask) { answer(ask, ask.graph.matches(0, {"unscale"})); },
                           sdk::build<OneOp<unscale>>};

}  // namespace kbay::reference
