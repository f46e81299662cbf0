// One engine for cpu: relu(a + b) on f32, in one pass.
#include <kbay/sdk.hpp>

namespace {

namespace sdk = kbay::sdk;

// Called for node 0 of a graph and its neighbours. It offers to run some, or declines.
void propose(const sdk::Proposal& proposal) {
  const sdk::Nodes nodes = sdk::match(proposal.graph, {"add", "relu"}, KBAY_F32);
  if (nodes.empty()) return proposal.decline("it runs relu(a + b) on f32");
  proposal.offer_nodes(nodes);
}

// sdk::View handles any strides. A broadcast operand arrives with a stride of 0.
void run(const sdk::Call& call) {
  const auto one = [](float& y, float a, float b) { y = a + b < 0 ? 0 : a + b; };
  sdk::for_each(one, call.output<float>(), call.input<float>(0), call.input<float>(1));
}

constexpr sdk::Engine kAddRelu{"add_relu", propose, sdk::build<sdk::Function<run>>};

}  // namespace

const kbay_plugin* kbay_plugin_entry() { return sdk::plugin<kAddRelu>("@NAME@", "0.1", "cpu"); }
