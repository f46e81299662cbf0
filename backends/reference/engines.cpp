#include "engines.hpp"

#include <ops/image.hpp>
#include <ops/sequence.hpp>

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
      if (attribute->kind == KBAY_ATTRIBUTE_REAL) call_.reals[attribute->name] = attribute->real;
    }
    for (const std::int32_t id : sdk::inputs(node))
      call_.inputs.push_back({graph.tensor(ids_.emplace_back(id)), nullptr});
    for (const std::int32_t id : sdk::outputs(node))
      call_.outputs.push_back({graph.tensor(ids_.emplace_back(id)), nullptr});
  }

  void run(const kbay_run& run) const override {
    Call call = call_;
    call.fault = sdk::address<std::int32_t>(run.fault);
    auto id = ids_.begin();
    for (Operand& input : call.inputs) input.data = sdk::address(run.buffers[*id++]);
    for (Operand& output : call.outputs) output.data = sdk::address(run.buffers[*id++]);
    Compute(call);
  }

 private:
  Call call_;
  std::vector<std::int32_t> ids_;
};

// An estimated time of 0 makes the reference run each op's own formula instead of its
// decomposition.
void answer(const sdk::Proposal& proposal, bool known, std::uint32_t notes = 0) {
  if (!known) return proposal.decline("it does not know this op");
  const bool own_device = std::string_view(proposal.target.device->architecture) == "reference";
  proposal.offer(
      {.notes = notes | KBAY_NOTE_IN_PLACE | (own_device ? 0U : unsigned{KBAY_NOTE_LAST_RESORT})});
}

using Ask = const sdk::Proposal&;

}  // namespace

const sdk::Engine kPointwise{
    "pointwise",
    [](Ask ask) {
      answer(ask, is_pointwise(ask.graph.op(0)) && ask.graph.understands(0, {"dtype"}));
    },
    sdk::build<OneOp<pointwise>>};
const sdk::Engine kMatmul{
    "matmul", [](Ask ask) { answer(ask, ask.graph.matches(0, {"matmul", "mixed_matmul"})); },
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
const sdk::Engine kConvolution{"convolution",
                               [](Ask ask) { answer(ask, sdk::Convolution::is_at(ask.graph, 0)); },
                               sdk::build<OneOp<convolution>>};
const sdk::Engine kPooling{"pooling",
                           [](Ask ask) { answer(ask, sdk::Pooling::is_at(ask.graph, 0)); },
                           sdk::build<OneOp<pooling>>};
const sdk::Engine kRows{
    "rows", [](Ask ask) { answer(ask, sdk::RowOp::is_at(ask.graph, 0), KBAY_NOTE_MAY_FAULT); },
    sdk::build<OneOp<rows>>};
const sdk::Engine kAttention{
    "attention",
    [](Ask ask) { answer(ask, sdk::Attention::is_at(ask.graph, 0), KBAY_NOTE_MAY_FAULT); },
    sdk::build<OneOp<attention>>};
const sdk::Engine kAttentionGradient{
    "attention_gradient",
    [](Ask ask) { answer(ask, sdk::Attention::is_gradient_at(ask.graph, 0), KBAY_NOTE_MAY_FAULT); },
    sdk::build<OneOp<attention_grad>>};
const sdk::Engine kIndex{
    "index", [](Ask ask) { answer(ask, sdk::is_indexing(ask.graph, 0), KBAY_NOTE_MAY_FAULT); },
    sdk::build<OneOp<indexing>>};
const sdk::Engine kScan{"scan", [](Ask ask) { answer(ask, sdk::is_cumsum(ask.graph, 0)); },
                        sdk::build<OneOp<cumsum>>};
const sdk::Engine kSort{"sort", [](Ask ask) { answer(ask, sdk::is_argsort(ask.graph, 0)); },
                        sdk::build<OneOp<argsort>>};

const sdk::Engine kDefined{"defined",
                           [](Ask ask) {
                             const auto is_typed = [&](int id) {
                               return sdk::is_known(ask.graph.tensor(id).dtype);
                             };
                             const kbay_node& node = ask.graph.node(0);
                             if (node.definition != nullptr)
                               answer(ask, std::ranges::all_of(sdk::inputs(node), is_typed));
                           },
                           sdk::build<sdk::Function<run_defined>>};

}  // namespace kbay::reference
